import { createReadStream, fstatSync } from 'node:fs';
import type { Command } from 'commander';
import type { EnqueueRequest } from '../../admin/admin.types.js';
import { InvalidInputError } from '../../core/errors.js';
import { parseItem } from '../../request/new-task.js';
import { appendListValue, assertReadableFile, parseRefOption } from '../arguments.js';
import { printResult, withConnection } from '../command-context.js';
import { enqueueLines } from '../enqueue-lines.js';
import { createUsageError } from '../cli-error.js';
import { parseJson, readJsonLines } from '../json-lines.js';
import { formatCount, withProgress } from '../output.js';

type Flags = Record<string, string | undefined>;

const EXAMPLES = `
Each line of a file is {"type": ..., "payload": ...} with any enqueue options, or only the payload if you pass the
type. The flags apply to lines that do not set them. If any line is invalid, nothing is enqueued.

Examples:
  nestjs-task-queue enqueue sendMail '{"to":"ada@example.com"}' --delay 10m
  nestjs-task-queue enqueue --file tasks.jsonl
  cat mails.jsonl | nestjs-task-queue enqueue sendMail --file -`;

export function addEnqueueCommand(program: Command): void {
  program
    .command('enqueue')
    .description('add one task, or many from JSON Lines')
    .argument('[type]')
    .argument('[payload]', 'JSON')
    .option('--file <path>', 'JSON Lines; - is standard input')
    .option('--run-at <time>', 'with an offset, such as 2030-01-13T09:00+09:00')
    .option('--delay <duration>', 'such as 30s or 2h')
    .option('--priority <number>', 'higher first')
    .option('--retries <number>', "overrides the handler's retries")
    .option('--ref <table:id>', 'the business row')
    .option('--group <group>', 'the tenant or entity')
    .option('--unique-key <key>', 'a duplicate is not enqueued')
    .option('--unique-for <duration>', 'retain the key for this long after the task finished')
    .option('--after <ids>', 'tasks that must finish first, comma-separated', appendListValue)
    .addHelpText('after', EXAMPLES)
    .action((type: string | undefined, payload: string | undefined, { file, ...flags }: Flags, command: Command) => {
      const options = toEnqueueOptions(flags);
      // The flags are validated first, so that an invalid flag is not reported as an error in line 1.
      parseItem({ type: type ?? 'any', ...options });
      if (file === undefined && type !== undefined)
        return enqueueOne(command, { type, payload: parsePayloadArgument(payload), ...options });
      if (payload !== undefined) throw createUsageError('Pass a payload or --file, not both.');
      if (file === undefined && process.stdin.isTTY)
        throw createUsageError('Pass a type, or --file. See "enqueue --help".');
      return enqueueFile(command, file ?? '-', (value) =>
        type === undefined ? applyDefaults(value, options) : { type, payload: value, ...options },
      );
    });
}

async function enqueueOne(command: Command, task: EnqueueRequest): Promise<void> {
  const enqueued = await withConnection(command, ({ admin }) => admin.enqueue(task));
  printResult(command, enqueued, ({ id, created }) =>
    created ? `Enqueued task ${id}.` : `Task ${id} holds that key already.`,
  );
}

async function enqueueFile(command: Command, file: string, toTask: (value: unknown) => unknown): Promise<void> {
  if (file !== '-') assertReadableFile(file);
  const totals = await withConnection(command, (connection) => {
    const lines = readJsonLines(file === '-' ? process.stdin : createReadStream(file));
    return withProgress('Read', (onProgress) => enqueueLines(connection, lines, toTask, onProgress));
  });
  const duplicatesNote = totals.duplicates > 0 ? `; ${totals.duplicates} more had a duplicate key` : '';
  printResult(command, totals, ({ created }) => `Enqueued ${formatCount(created, 'task')}${duplicatesNote}.`);
}

function parsePayloadArgument(text: string | undefined): unknown {
  if (text !== undefined) return parseJson(text, 'payload');
  const input = fstatSync(0);
  if (!input.isFIFO() && !input.isFile()) return null;
  throw createUsageError(
    'Standard input is redirected. Add "--file -" to read payloads from it, or pass the payload, such as null.',
  );
}

function toEnqueueOptions({ ref, after, ...rest }: Flags): Omit<EnqueueRequest, 'type'> {
  const { table, id } = parseRefOption(ref ?? '');
  if (ref !== undefined && !table) throw new InvalidInputError('--ref', `must be table:id, such as order:${id}.`);
  return { ...rest, ...(table && { ref: { table, id } }), ...(after !== undefined && { after: after.split(',') }) };
}

function applyDefaults(line: unknown, options: object): unknown {
  return typeof line === 'object' && line !== null && !Array.isArray(line) ? { ...options, ...line } : line;
}
