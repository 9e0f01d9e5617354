/** Input above these limits is rejected. Error text and attempt history are truncated instead. */
export const LIMITS = {
  /** Applies to a payload, a result, a progress value and a captured context, as UTF-8 JSON. */
  jsonBytes: 1024 * 1024,
  jsonDepth: 64,
  /** Applies to a type, key, group, ref and schedule name. Three names must fit in one index entry. */
  nameLength: 255,
  listLength: 100_000,
  listBytes: 128 * 1024 * 1024,
  dependencies: 200_000,
  priority: 1_000_000_000,
  retries: 1_000_000,
  concurrency: 10_000,
  batchSize: 10_000,
  durationMs: 100 * 365 * 86_400_000,
  errorLength: 2_000,
  stackLength: 8_000,
  /** How many of its latest attempts a task's history retains. */
  attempts: 50,
} as const;
