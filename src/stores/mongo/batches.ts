/** The number of documents that one statement writes, or that one page of a scan has. */
export const BATCH_SIZE = 1_000;
/** The number of ids in one filter, or of small documents in one reply. */
export const READ_BATCH_SIZE = 10_000;
/** The server merges up to this many index ranges in order. With more, it sorts in memory. */
export const MAX_MERGED_RANGES = 200;

export function splitIntoBatches<T>(items: readonly T[], size: number = BATCH_SIZE): T[][] {
  const batches: T[][] = [];
  for (let start = 0; start < items.length; start += size) batches.push(items.slice(start, start + size));
  return batches;
}

/** Reads one batch after another, so that no filter exceeds the maximum size of a command. */
export async function readInBatches<T, R>(items: readonly T[], read: (batch: T[]) => Promise<R[]>): Promise<R[]> {
  const results: R[][] = [];
  for (const batch of splitIntoBatches(items, READ_BATCH_SIZE)) results.push(await read(batch));
  return results.flat();
}

/** Returns the options that read up to `limit` documents in one round trip. */
export const limitTo = (limit: number): { limit: number; batchSize: number } => ({ limit, batchSize: limit });

export const getDistinct = <T>(items: readonly T[]): T[] => [...new Set(items)];

export const getIds = (documents: ReadonlyArray<{ _id: string }>): string[] => documents.map(({ _id }) => _id);
