import { Timestamp, type Db, type Document } from 'mongodb';
import { COLLECTION } from '../../queues/ours/storage.ts';
import { createPayload, createArray } from '../tasks.ts';
import {
  ACTIVE_TYPE_COUNT,
  GOLDEN_RATIO_CONJUGATE,
  RARE_TASK_COUNT,
  SPAN_SECONDS,
  TYPE_COUNT,
  type Dataset,
} from './dataset.ts';

const INSERT_BATCH_SIZE = 10_000;
const PAYLOAD = JSON.stringify(createPayload(0));

function createTaskDocument(id: number, index: number, timestamp: Date): Document {
  return {
    _id: String(id).padStart(19, '0'),
    seq: new Timestamp({ t: 1, i: id }),
    type:
      index <= RARE_TASK_COUNT ? 'rare' : `type${Math.floor(TYPE_COUNT * ((index * GOLDEN_RATIO_CONJUGATE) % 1) ** 4)}`,
    grouped: index % 10 === 0,
    priority: 0,
    runAt: timestamp,
    createdAt: timestamp,
    payload: PAYLOAD,
    ...(index % 2 === 0 && { refTable: 'order', refId: String(index) }),
    ...(index % 10 === 0 && { group: `tenant${(index / 10) % 1000}` }),
  };
}

function createOutcomeFields(index: number, timestamp: Date): Document {
  const attempt = { worker: 'worker', startedAt: timestamp, finishedAt: timestamp };
  if (index % 101 >= 2) return { ...attempt, claim: 1, state: index % 101 === 2 ? 'CANCELLED' : 'COMPLETED' };
  const error = index % 101 === 0 ? `No mailbox for buyer${index}@example.com` : `Timed out after ${index} ms`;
  return {
    ...attempt,
    claim: 1,
    state: 'ERROR',
    errorMessage: error,
    attempts: [{ ...attempt, outcome: 'failed', error }],
  };
}

/** Inserts documents in the queue's storage format. The indexes are built after the insert, which is much faster. */
export async function fillMongo(db: Db, { finishedCount, waitingCount }: Dataset): Promise<void> {
  const nowMs = Date.now();
  const getTimestamp = (index: number, count: number, seconds: number): Date =>
    new Date(nowMs - ((count - index) * seconds * 1000) / count);
  const insertDocuments = async (
    name: string,
    count: number,
    createDocument: (index: number) => Document,
  ): Promise<void> => {
    let pendingInsert: Promise<unknown> | undefined;
    for (let offset = 1; offset <= count; offset += INSERT_BATCH_SIZE) {
      const batch = createArray(Math.min(INSERT_BATCH_SIZE, count - offset + 1), (index) =>
        createDocument(offset + index),
      );
      const previousInsert = pendingInsert;
      pendingInsert = db.collection(name).insertMany(batch, { ordered: false, writeConcern: { w: 1 } });
      await previousInsert;
    }
    await pendingInsert;
  };

  const tasks = db.collection(COLLECTION);
  const indexes = (await tasks.indexes()).filter(({ name }) => name !== '_id_');
  await tasks.dropIndexes();
  await insertDocuments(COLLECTION, finishedCount, (index) => {
    const timestamp = getTimestamp(index, finishedCount, SPAN_SECONDS);
    return Object.assign(createTaskDocument(index, index, timestamp), createOutcomeFields(index, timestamp));
  });
  await insertDocuments(COLLECTION, waitingCount, (index) => {
    const state = index % 7 === 0 ? { state: 'scheduled', runAt: new Date(nowMs + 86_400_000) } : { state: 'ready' };
    return Object.assign(
      createTaskDocument(finishedCount + index, index, getTimestamp(index, waitingCount, 3600)),
      state,
      { claim: 0 },
    );
  });
  await db.command({ createIndexes: COLLECTION, indexes });

  const lastBucket = Math.floor(Date.now() / 10_000);
  await insertDocuments('task_queue_activity', 8640 * ACTIVE_TYPE_COUNT, (index) => {
    const timestamp = (lastBucket - 8640 + Math.ceil(index / ACTIVE_TYPE_COUNT)) * 10_000;
    const type = `type${index % TYPE_COUNT}`;
    const counters = { completed: 5, failed: index % 2, runMs: 100, maxRunMs: 30, waitMs: 60_000 };
    return { _id: `${timestamp} ${type}`, at: new Date(timestamp), type, ...counters };
  });
}
