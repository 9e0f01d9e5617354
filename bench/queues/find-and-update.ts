import { MongoClient } from 'mongodb';
import { createMongoWriter } from './bookings.ts';
import { runConcurrentLoops } from './loops.ts';
import { POOL_SIZE, type NewTask, type Payload, type Queue, type QueueOptions } from './queue.ts';

interface Job {
  status: 'PENDING' | 'PROCESSING' | 'COMPLETED';
  /** Loops that all claim the oldest job conflict with each other, so each loop can have its own partition. */
  partition: number;
  runAt: Date;
  payload: Payload;
}

/** A minimal custom queue: it claims with `findOneAndUpdate`, runs the handler and marks the job COMPLETED. */
export async function open(options: QueueOptions<{ loops?: number; partitioned?: boolean }>): Promise<Queue> {
  const { url, settings, work, database } = options;
  const { loops: loopCount = 1, partitioned } = settings;
  const client = await MongoClient.connect(url, { maxPoolSize: POOL_SIZE });
  const jobs = client.db().collection<Job>('jobs');
  await jobs.createIndex({ status: 1, partition: 1, runAt: 1 });
  const write = createMongoWriter(client.db());
  const getPartition = (index: number): number => (partitioned ? index % loopCount : 0);

  const drainPartition = (partition: number): Promise<void> =>
    runConcurrentLoops(1, async () => {
      const job = await jobs.findOneAndUpdate(
        { status: 'PENDING', partition, runAt: { $lte: new Date() } },
        { $set: { status: 'PROCESSING' } },
        { sort: { runAt: 1 } },
      );
      if (!job) return false;
      await work!.run(job.payload, write);
      await jobs.updateOne({ _id: job._id }, { $set: { status: 'COMPLETED' } });
      return true;
    });
  const drainPromise =
    work && Promise.all(Array.from({ length: loopCount }, (_, index) => drainPartition(getPartition(index))));

  const toJob = ({ payload }: NewTask): Job => ({
    status: 'PENDING',
    partition: getPartition(payload.n),
    runAt: new Date(),
    payload,
  });
  return {
    enqueue: (task) => jobs.insertOne(toJob(task)),
    enqueueMany: (tasks) => jobs.insertMany(tasks.map(toJob)),
    countUnfinished: (limit) =>
      database.mongo.collection('jobs').countDocuments({ status: { $in: ['PENDING', 'PROCESSING'] } }, { limit }),
    async close() {
      await drainPromise;
      await client.close();
    },
  };
}
