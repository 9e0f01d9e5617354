import type { Command } from 'commander';
import type { TypeStats } from '../../admin/admin.types.js';
import { TaskQueueError } from '../../core/errors.js';
import type { DiagnosticResult } from '../../core/store/admin.store.js';
import { printResult, withConnection } from '../command-context.js';
import type { Connection } from '../connection.js';
import { EXIT_CODES, CliError } from '../cli-error.js';
import { alignColumns, formatCount } from '../output.js';

const MAX_LISTED_TYPES = 10;

export function addDoctorCommand(program: Command): void {
  program
    .command('doctor')
    .description('diagnose problems that block or slow tasks')
    .action(async (_options: object, command: Command) => {
      const findings = await withConnection(command, runDiagnostics);
      const ok = findings.every((finding) => finding.ok);
      printResult(command, { ok, findings }, () =>
        alignColumns(findings.map((finding) => [finding.ok ? 'ok' : 'PROBLEM', finding.check, finding.message])),
      );
      if (!ok) throw new CliError(EXIT_CODES.rejected);
    });
}

async function runDiagnostics({ queue, admin }: Connection): Promise<DiagnosticResult[]> {
  try {
    await queue.open();
  } catch (error) {
    if (!(error instanceof TaskQueueError && error.code === 'SCHEMA_MISMATCH')) throw error;
    return [{ check: 'schema', ok: false, message: error.message }];
  }
  const { types, workers } = await admin.stats();
  const typesWithTasks = types.filter((type) => countUnfinished(type) > 0);
  const unhandled = typesWithTasks.filter((type) => type.workers === 0);
  const paused = typesWithTasks.filter((type) => type.paused);
  const workersMessage =
    unhandled.length === 0
      ? `${formatCount(workers, 'live worker')}, and every type with unfinished tasks has one.`
      : `No live worker handles ${formatTypes(unhandled)}. Start one with that handler, or cancel the tasks.`;
  const pausesMessage =
    paused.length === 0
      ? 'No task waits for a paused type.'
      : `Paused: ${formatTypes(paused)}. Run "resume" with the type.`;
  return [
    { check: 'schema', ok: true, message: 'The schema is compatible with this release.' },
    { check: 'workers', ok: unhandled.length === 0, message: workersMessage },
    { check: 'pauses', ok: paused.length === 0, message: pausesMessage },
    ...(await (await queue.open()).admin.diagnose()),
  ];
}

function countUnfinished({ counts }: TypeStats): number {
  return counts.ready + counts.scheduled + counts.blocked + counts.processing;
}

function formatTypes(types: TypeStats[]): string {
  const labels = types
    .slice(0, MAX_LISTED_TYPES)
    .map((stats) => `${stats.type} (${formatCount(countUnfinished(stats), 'task')})`);
  return labels.join(', ') + (types.length > MAX_LISTED_TYPES ? ` and ${types.length - MAX_LISTED_TYPES} more` : '');
}
