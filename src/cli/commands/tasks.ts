import type { Command } from 'commander';
import type { TaskDetail, TaskPage, TaskSummary, Waiting } from '../../admin/admin.types.js';
import { DEFAULT_PAGE_SIZE } from '../../admin/task-pagination.js';
import { integerOf } from '../../core/validation/parsers.js';
import { printResult, withConnection } from '../command-context.js';
import { toTaskFilter, warnIfTypeUnknown, addFilterOptions, type FilterOptions } from '../filter.js';
import { alignColumns, truncateCell, formatDuration, formatTable, formatTime, printDiagnostic } from '../output.js';

const parseLimit = integerOf(1, 100_000);

export function addTaskCommands(program: Command): void {
  addFilterOptions(program.command('list').description('list tasks'))
    .option('--limit <count>', 'the number of tasks, up to 100000', String(DEFAULT_PAGE_SIZE))
    .option('--cursor <cursor>', 'continue a previous list')
    .action(
      async ({ limit, cursor, ...options }: FilterOptions & { limit: string; cursor?: string }, command: Command) => {
        const requestedCount = parseLimit(limit, '--limit');
        const result: TaskPage = { tasks: [], cursor: cursor ?? null };
        await withConnection(command, async ({ admin }) => {
          // A search can return short pages, so the cursor is followed until `--limit` tasks are found.
          do {
            const pageSize = Math.min(requestedCount - result.tasks.length, 1_000);
            const page = await admin.list({
              ...toTaskFilter(options),
              limit: pageSize,
              cursor: result.cursor ?? undefined,
            });
            result.tasks.push(...page.tasks);
            result.cursor = page.cursor;
          } while (result.cursor && result.tasks.length < requestedCount);
          if (result.tasks.length === 0) await warnIfTypeUnknown(admin, options.type);
        });
        printResult(command, result, ({ tasks }) => renderTasks(tasks));
        if (result.cursor) printDiagnostic(`There may be more: add --cursor ${result.cursor}`);
      },
    );

  program
    .command('show')
    .description('one task, with its attempts and why it waits')
    .argument('<id>')
    .action(async (id: string, _options: object, command: Command) => {
      printResult(command, await withConnection(command, ({ admin }) => admin.get(id)), renderTask);
    });
}

const formatRef = ({ ref }: TaskSummary): string | null => ref && `${ref.table}:${ref.id}`;

function renderTasks(tasks: TaskSummary[]): string {
  return formatTable(
    tasks,
    {
      ID: (task) => task.id,
      TYPE: (task) => task.type,
      STATUS: (task) => task.status,
      DUE: (task) => task.runAt,
      FINISHED: (task) => task.finishedAt,
      REF: formatRef,
      ERROR: (task) => truncateCell(task.errorMessage),
    },
    'No task matches.',
  );
}

function renderWaiting({ message, until, taskId }: Waiting): string {
  return [message, until && `Until ${formatTime(until)}.`, taskId && `See task ${taskId}.`].filter(Boolean).join(' ');
}

function renderTask(task: TaskDetail): string {
  const fields = Object.entries({
    Task: task.id,
    Type: task.type,
    Status: task.status,
    Waiting: task.waiting && renderWaiting(task.waiting),
    Ref: formatRef(task),
    Group: task.group,
    Key: task.key,
    Priority: task.priority || null,
    Created: task.createdAt,
    Due: task.runAt,
    Started: task.startedAt,
    Finished: task.finishedAt,
    Worker: task.worker,
    'Retries used': task.retryCount || null,
  });
  const formatJson = (value: unknown): string | null => (value === null ? null : JSON.stringify(value, null, 2));
  const attempts = formatTable(
    task.attempts,
    {
      STARTED: (attempt) => attempt.startedAt,
      TOOK: (attempt) => formatDuration(+attempt.finishedAt - +attempt.startedAt),
      OUTCOME: (attempt) => attempt.outcome,
      WORKER: (attempt) => attempt.worker,
      ERROR: (attempt) => truncateCell(attempt.error),
    },
    '',
  );
  const sections = Object.entries({
    Error: task.errorMessage,
    Payload: formatJson(task.payload),
    Result: formatJson(task.result),
    Progress: formatJson(task.progress),
    [`Depends on ${task.dependencyCount}`]: task.dependencies.length > 0 && renderTasks(task.dependencies),
    Attempts: attempts,
    'Last stack': task.attempts.findLast(({ stack }) => stack)?.stack,
  });
  return [
    alignColumns(fields.filter(([, value]) => value !== null)),
    ...sections.flatMap(([title, text]) => (text ? `${title}\n${text.replace(/^/gm, '  ')}` : [])),
  ].join('\n\n');
}
