/** The data that an enqueue passes to the attempts besides the payload. It is stored as the task's `context`. */
export interface TaskMetadata {
  /** The value that the `context` option captured. */
  app?: unknown;
  /** The enqueue's OpenTelemetry context. */
  trace?: Record<string, string>;
  /** The schedule's occurrence in epoch milliseconds. Unlike `runAt`, a retry does not change it. The key is stored. */
  slot?: number;
}

const EMPTY_METADATA: TaskMetadata = Object.freeze({});

export function parseTaskMetadata(context: string | undefined): TaskMetadata {
  return context === undefined ? EMPTY_METADATA : (JSON.parse(context) as TaskMetadata);
}
