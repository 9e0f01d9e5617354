import type { Command } from 'commander';
import type { TaskFilter } from '../admin/admin.types.js';
import type { TaskAdminService } from '../admin/task-admin.service.js';
import { suggestName } from '../core/validation/parsers.js';
import { appendListValue, parseRefOption } from './arguments.js';
import { printDiagnostic } from './output.js';

export type FilterOptions = Omit<TaskFilter, 'ids' | 'refId' | 'refTable'> & { ref?: string };

export function addFilterOptions(command: Command): Command {
  return command
    .option('--status <status>', 'pending, processing, completed, error or cancelled; comma-separated', appendListValue)
    .option('--type <type>', 'the task type')
    .option('--ref <table:id>', 'the business row, or only its id')
    .option('--group <group>', 'the group')
    .option('--from <time>', 'finished, or else created, from this time, such as 2030-01-13T09:00Z')
    .option('--to <time>', 'and before this time')
    .option('--error <text>', 'text in the last error')
    .option('--fingerprint <hex>', 'a group that "failures" shows');
}

export function toTaskFilter({ ref, ...filter }: FilterOptions): TaskFilter {
  if (ref === undefined) return filter;
  const { table, id } = parseRefOption(ref);
  return { ...filter, refId: id, ...(table && { refTable: table }) };
}

/** Warns about a possibly misspelt type. It is not an error, because the type may not be deployed yet. */
export async function warnIfTypeUnknown(admin: TaskAdminService, input: string | undefined): Promise<void> {
  if (input === undefined) return;
  const type = input.trim();
  const knownTypes = (await admin.stats()).types.map((stats) => stats.type);
  if (knownTypes.includes(type)) return;
  printDiagnostic(
    `warning: No task or worker has the type "${type}". ${knownTypes.length > 0 ? suggestName(type, knownTypes) : ''}`.trim(),
  );
}
