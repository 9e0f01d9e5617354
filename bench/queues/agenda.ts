import { MongoBackend } from '@agendajs/mongo-backend';
import { Agenda } from 'agenda';
import { MongoClient } from 'mongodb';
import { createMongoWriter } from './bookings.ts';
import { forEachConcurrently } from './loops.ts';
import { POOL_SIZE, type NewTask, type Payload, type Queue, type QueueOptions } from './queue.ts';

interface AgendaSettings {
  /** Each tick starts another sequence of claims, so a short interval makes Agenda claim in parallel. */
  processEvery?: number;
  concurrency?: number;
  lockLimit?: number;
  removeOnComplete?: boolean;
  /** Adds an index that serves both branches of Agenda's claim query, which its default index does not. */
  extraIndex?: boolean;
}

export async function open({ url, settings, work, types, database }: QueueOptions<AgendaSettings>): Promise<Queue> {
  const { processEvery, concurrency, lockLimit, removeOnComplete, extraIndex } = settings;
  const client = await MongoClient.connect(url, { maxPoolSize: POOL_SIZE });
  const jobs = database.mongo.collection('agendaJobs');
  const agenda = new Agenda({
    backend: new MongoBackend({ mongo: client.db() }),
    processEvery,
    maxConcurrency: concurrency,
    defaultConcurrency: concurrency,
    lockLimit,
    removeOnComplete,
  });
  agenda.on('error', console.error);
  await agenda.ready;
  if (extraIndex) await jobs.createIndex({ name: 1, lockedAt: 1, nextRunAt: 1, priority: -1 });
  if (work) {
    const write = createMongoWriter(client.db());
    for (const type of types) agenda.define<Payload>(type, async (job) => work.run(job.attrs.data, write));
    await agenda.start();
  }
  const enqueue = ({ type, payload }: NewTask): Promise<unknown> => agenda.now(type, payload);
  return {
    enqueue,
    // Agenda has no bulk enqueue method.
    enqueueMany: (tasks) => forEachConcurrently(32, tasks, enqueue),
    countUnfinished: (limit) => jobs.countDocuments({ lastFinishedAt: null }, { limit }),
    // The client stays open because Agenda's claims can still be in flight after `stop` resolves.
    close: () => agenda.stop(false),
  };
}
