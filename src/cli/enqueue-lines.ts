import { InvalidInputError } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';
import type { EnqueueItem, TransactionOptions } from '../request/request-options.js';
import type { Connection } from './connection.js';
import { createUsageError } from './cli-error.js';
import type { JsonLine } from './json-lines.js';

const BATCH_LIMITS = { lines: 5_000, bytes: 8 * 1024 * 1024 };
const SINGLE_LIST_LIMITS = { lines: LIMITS.listLength, bytes: LIMITS.listBytes };

/** Enqueues all lines or none in one transaction, and keeps only one batch in memory. */
export async function enqueueLines(
  { queue, requests, transaction }: Connection,
  lines: AsyncIterable<JsonLine>,
  toTask: (value: unknown) => unknown,
  onProgress: (count: number) => void,
): Promise<{ created: number; duplicates: number }> {
  const totals = { created: 0, duplicates: 0 };
  const insertBatch = async (batch: JsonLine[], options: TransactionOptions): Promise<void> => {
    const tasks = batch.map(({ value }) => toTask(value)) as EnqueueItem[];
    const results = await requests.enqueueMany(tasks, options).catch((error: unknown) => {
      throw error instanceof InvalidInputError ? withLineNumber(error, batch) : error;
    });
    for (const { created } of results) totals[created ? 'created' : 'duplicates']++;
    onProgress(totals.created + totals.duplicates);
  };

  await queue.open();
  // Without transactions, as on a standalone MongoDB server, only a single `enqueueMany` call is atomic.
  const isSingleList = queue.opened!.info.transactionsUnavailable !== undefined;
  const limits = isSingleList ? SINGLE_LIST_LIMITS : BATCH_LIMITS;
  const insertAll = async (options: TransactionOptions): Promise<void> => {
    let batch: JsonLine[] = [];
    let bytes = 0;
    for await (const line of lines) {
      batch.push(line);
      bytes += line.bytes;
      if (batch.length <= limits.lines && bytes <= limits.bytes) continue;
      if (isSingleList)
        throw createUsageError(
          `The input exceeds ${limits.lines} lines or ${limits.bytes} bytes, the limit on a server without transactions. Split it.`,
        );
      await insertBatch(batch, options);
      [batch, bytes] = [[], 0];
    }
    await insertBatch(batch, options);
  };

  try {
    await (isSingleList ? insertAll({}) : transaction(insertAll));
    return totals;
  } catch (error) {
    throw error instanceof InvalidInputError ? createUsageError(`${error.message} Nothing was enqueued.`) : error;
  }
}

/** Replaces the list index in an error from `enqueueMany` with the line number. */
function withLineNumber(error: InvalidInputError, batch: JsonLine[]): InvalidInputError {
  const [, index, field = error.field] = /^tasks\[(\d+)]\.?(.*)$/s.exec(error.field) ?? [];
  const line = batch[Number(index)];
  return line ? new InvalidInputError(`line ${line.number}${field && `: ${field}`}`, error.problem) : error;
}
