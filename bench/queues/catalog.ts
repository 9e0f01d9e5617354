import type { Adapter } from './queue.ts';

const ADAPTERS = {
  ours: './ours/ours.ts',
  baseline: './ours/ours.ts',
  'graphile-worker': './graphile-worker.ts',
  'pg-boss': './pg-boss.ts',
  'bullmq-postgres': './bullmq.ts',
  'bullmq-redis': './bullmq.ts',
  agenda: './agenda.ts',
  'find-and-update': './find-and-update.ts',
  bare: './bare.ts',
};

export type QueueName = keyof typeof ADAPTERS;

/** A process loads only the queue that it measures. */
export const loadQueue = (name: QueueName): Promise<Adapter> => import(ADAPTERS[name]);

export const QUEUE_NAMES: string[] = Object.keys(ADAPTERS);
