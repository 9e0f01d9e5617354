import type { Command } from 'commander';
import type {
  FailureGroups,
  FailureQuery,
  TaskStats,
  QueueStats,
  ScheduleInfo,
  WorkerInfo,
} from '../../admin/admin.types.js';
import { COUNT_KINDS } from '../../core/store/admin.store.js';
import { printResult, withConnection } from '../command-context.js';
import { warnIfTypeUnknown } from '../filter.js';
import { formatCount, truncateCell, formatDuration, formatTable } from '../output.js';

export function addOverviewCommands(program: Command): void {
  program
    .command('stats')
    .description('counts, throughput and workers for each type')
    .action(async (_options: object, command: Command) => {
      printResult(command, await withConnection(command, ({ admin }) => admin.stats()), renderStats);
    });

  program
    .command('failures')
    .description('tasks in ERROR, grouped by error')
    .option('--type <type>', 'the task type')
    .option('--from <time>', 'failed from this time, such as 2030-01-13T09:00Z')
    .option('--to <time>', 'and before this time')
    .action(async (query: FailureQuery, command: Command) => {
      await withConnection(command, async ({ admin }) => {
        const failures = await admin.failures(query);
        if (failures.examined === 0) await warnIfTypeUnknown(admin, query.type);
        printResult(command, failures, renderFailures);
      });
    });

  program
    .command('workers')
    .description('the workers and their types')
    .action(async (_options: object, command: Command) => {
      printResult(command, { workers: await withConnection(command, ({ admin }) => admin.workers()) }, renderWorkers);
    });

  program
    .command('schedules')
    .description('recurring tasks, with their next and last runs')
    .action(async (_options: object, command: Command) => {
      const schedules: ScheduleInfo[] = [];
      await withConnection(command, async ({ admin }) => {
        let cursor: string | undefined;
        do {
          const page = await admin.schedules({ limit: 1_000, cursor });
          schedules.push(...page.schedules);
          cursor = page.cursor ?? undefined;
        } while (cursor);
      });
      printResult(command, { schedules }, renderSchedules);
    });
}

function renderStats({ types, total, workers, windowMs }: QueueStats): string {
  type Row = TaskStats & { type: string; paused?: boolean; workers: number };
  const countColumns = COUNT_KINDS.map((kind) => [
    kind.toUpperCase(),
    (row: Row) => (row.estimated.includes(kind) ? '~' : '') + row.counts[kind],
  ]);
  const rows: Row[] = types.length > 1 ? [...types, { ...total, type: '(all)', workers }] : types;
  const text = formatTable(
    rows,
    {
      TYPE: ({ type, paused }) => (paused ? `${type} (paused)` : type),
      ...(Object.fromEntries(countColumns) as Record<string, (row: Row) => string>),
      OLDEST: (row) => formatDuration(row.oldestDueMs),
      'DONE/MIN': (row) => Number(row.completedPerMinute.toFixed(1)),
      FAILING: ({ failureRate }) => (failureRate === null ? null : `${Number((failureRate * 100).toFixed(1))}%`),
      MEAN: (row) => formatDuration(row.meanRunMs),
      WORKERS: (row) => row.workers,
    },
    'No tasks and no workers.',
  );
  const estimateNote = total.estimated.length > 0 ? ' ~ marks an estimate.' : '';
  return types.length > 0
    ? `${text}\n\nRates and means cover the last ${formatDuration(windowMs)}.${estimateNote}`
    : text;
}

function renderFailures({ groups, examined, truncated }: FailureGroups): string {
  const text = formatTable(
    groups,
    {
      COUNT: (group) => group.count,
      TYPE: (group) => group.type,
      FINGERPRINT: (group) => group.fingerprint,
      LAST: (group) => group.lastAt,
      ERROR: (group) => truncateCell(group.pattern),
    },
    'No task is in ERROR.',
  );
  return truncated
    ? `${text}\n\nThere are more. These counts are from the newest ${formatCount(examined, 'failure')}.`
    : text;
}

function renderWorkers({ workers }: { workers: WorkerInfo[] }): string {
  return formatTable(
    workers,
    {
      WORKER: ({ id, alive }) => (alive ? id : `${id} (lease expired)`),
      STARTED: (worker) => worker.startedAt,
      SEEN: (worker) => `${formatDuration(worker.silentMs)} ago`,
      RUNNING: (worker) => `${worker.running}/${worker.concurrency}`,
      TYPES: (worker) => truncateCell(worker.types.join(', ')),
    },
    'No workers.',
  );
}

function renderSchedules({ schedules }: { schedules: ScheduleInfo[] }): string {
  return formatTable(
    schedules,
    {
      NAME: (schedule) => schedule.name,
      TYPE: (schedule) => schedule.type,
      CRON: (schedule) => schedule.cron,
      ZONE: (schedule) => schedule.timeZone,
      NEXT: ({ paused, active, nextAt }) => (paused ? 'paused' : active ? nextAt : 'no worker'),
      LAST: (schedule) => schedule.lastAt,
      STATUS: (schedule) => schedule.lastStatus,
    },
    'No schedules.',
  );
}
