/** Runs `step` in `concurrency` parallel loops. Each loop ends when `step` returns false. */
export async function runConcurrentLoops(concurrency: number, step: () => Promise<boolean>): Promise<void> {
  const runLoop = async (): Promise<void> => {
    while (await step());
  };
  await Promise.all(Array.from({ length: concurrency }, runLoop));
}

/** Calls `callback` for each item, with up to `concurrency` calls in flight. */
export async function forEachConcurrently<T>(
  concurrency: number,
  items: T[],
  callback: (item: T) => Promise<unknown>,
): Promise<void> {
  const sharedIterator = items.values();
  const consumeItems = async (): Promise<void> => {
    for (const item of sharedIterator) await callback(item);
  };
  await Promise.all(Array.from({ length: concurrency }, consumeItems));
}
