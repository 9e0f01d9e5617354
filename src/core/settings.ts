import type { FinishedStatus } from './task.js';

/** The module's options that the engine reads, validated and with their defaults. */
export interface QueueSettings {
  worker: boolean;
  types?: string[];
  concurrency: number;
  maxConnections?: number;
  cron: string;
  notify: boolean;
  leaseMs: number;
  shutdownTimeoutMs: number;
  retentionMs: Partial<Record<FinishedStatus, number>>;
  migrate: boolean;
  schema: string;
  transaction?: () => unknown;
  context?: { capture(): unknown; restore(value: unknown, task: object, run: () => unknown): unknown };
}
