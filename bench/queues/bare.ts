import { AppPool, createMongoWriter } from './bookings.ts';
import { forEachConcurrently } from './loops.ts';
import { POOL_SIZE, type NewTask, type Queue, type QueueOptions, type WriteBookings } from './queue.ts';

const pendingTasks: NewTask[] = [];

/** Runs the handlers from an in-memory array, to measure the cost of the business transactions without a queue. */
export async function open({ store, url, settings, work }: QueueOptions<{ loops?: number }>): Promise<Queue> {
  const [write, disconnect] = await connect(store, url);
  let completedCount = 0;
  const drainPromise =
    work &&
    forEachConcurrently(settings.loops ?? POOL_SIZE, pendingTasks, async ({ payload }) => {
      await work.run(payload, write);
      completedCount++;
    });
  return {
    enqueue: async (task) => pendingTasks.push(task),
    enqueueMany: async (tasks) => pendingTasks.push(...tasks),
    countUnfinished: async () => pendingTasks.length - completedCount,
    async close() {
      await drainPromise;
      await disconnect();
    },
  };
}

async function connect(store: QueueOptions['store'], url: string): Promise<[WriteBookings, () => Promise<void>]> {
  if (store === 'postgres') {
    const app = new AppPool(url);
    return [app.write, () => app.pool.end()];
  }
  const { MongoClient } = await import('mongodb');
  const client = await MongoClient.connect(url, { maxPoolSize: POOL_SIZE });
  return [createMongoWriter(client.db()), () => client.close()];
}
