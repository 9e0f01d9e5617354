import type { Command } from 'commander';
import type { BulkResult } from '../../admin/admin.types.js';
import { FILTER_FIELDS } from '../../admin/task-filter.js';
import { TaskQueueError } from '../../core/errors.js';
import { printResult, withConnection } from '../command-context.js';
import { CliError, createUsageError, EXIT_CODES } from '../cli-error.js';
import { toTaskFilter, warnIfTypeUnknown, addFilterOptions, type FilterOptions } from '../filter.js';
import { formatCount, printDiagnostic, withProgress } from '../output.js';

const ACTIONS = [
  { name: 'retry', method: 'retry', pastTense: 'Retried', description: 'retry failed or cancelled tasks' },
  { name: 'cancel', method: 'cancel', pastTense: 'Cancelled', description: 'cancel unfinished tasks' },
  { name: 'run', method: 'runNow', pastTense: 'Brought forward', description: 'make waiting tasks due now' },
  { name: 'delete', method: 'delete', pastTense: 'Deleted', description: 'delete finished tasks' },
] as const;

type ActionResult = Pick<BulkResult, 'count' | 'skipped'> & { refusals: Array<{ id: string; message: string }> };

export function addActionCommands(program: Command): void {
  for (const action of ACTIONS) addActionCommand(program, action);
  addPauseCommand(program, 'pause', 'stop all workers from starting a type, or a schedule from creating tasks');
  addPauseCommand(program, 'resume', 'undo a pause');
}

function addActionCommand(program: Command, { name, method, pastTense, description }: (typeof ACTIONS)[number]): void {
  addFilterOptions(program.command(name))
    .description(`${description}, by id or by filter`)
    .argument('[ids...]')
    .action(async (idArguments: string[], options: FilterOptions, command: Command) => {
      const ids = idArguments.length > 0 ? FILTER_FIELDS.ids(idArguments.join(), 'ids') : undefined;
      const filter = toTaskFilter(options);
      const hasFilter = Object.keys(filter).length > 0;
      if (!ids && !hasFilter)
        throw createUsageError(`Pass task ids, or a filter such as --type. See "${name} --help".`);

      const actionResult = await withConnection<ActionResult>(command, async ({ admin }) => {
        if (!hasFilter) return applyToEachId(ids!, (id) => admin[method](id));
        const result = await withProgress(pastTense, (onProgress) =>
          admin[`${method}Many`]({ ...filter, ...(ids && { ids }) }, { onProgress }),
        );
        if (result.count === 0) await warnIfTypeUnknown(admin, filter.type);
        return result;
      });
      for (const { message } of actionResult.refusals) printDiagnostic(message);
      const skippedNote = actionResult.skipped > 0 ? `, and skipped ${actionResult.skipped}` : '';
      printResult(command, actionResult, ({ count }) => `${pastTense} ${formatCount(count, 'task')}${skippedNote}.`);
      if (actionResult.skipped > 0) throw new CliError(EXIT_CODES.rejected);
    });
}

/** Applies `change` to each id separately, so that an unknown id or a wrong status is reported instead of ignored. */
async function applyToEachId(ids: string[], change: (id: string) => Promise<void>): Promise<ActionResult> {
  const refusals: ActionResult['refusals'] = [];
  for (const id of ids) {
    await change(id).catch((error: unknown) => {
      if (!(error instanceof TaskQueueError && ['TASK_NOT_FOUND', 'WRONG_STATE'].includes(error.code))) throw error;
      refusals.push({ id, message: error.message });
    });
  }
  return { count: ids.length - refusals.length, skipped: refusals.length, refusals };
}

function addPauseCommand(program: Command, action: 'pause' | 'resume', description: string): void {
  const pastTense = action === 'pause' ? 'Paused' : 'Resumed';
  program
    .command(action)
    .description(description)
    .argument('<name>', 'a task type')
    .option('--schedule', "the name is a schedule's")
    .action(async (name: string, { schedule }: { schedule?: boolean }, command: Command) => {
      const state = await withConnection(command, async ({ admin }) => {
        if (schedule) return admin[`${action}Schedule`](name);
        await warnIfTypeUnknown(admin, name);
        return admin[action](name);
      });
      printResult(command, state, ({ type }) => `${pastTense} ${schedule ? `the schedule ${name}` : type}.`);
    });
}
