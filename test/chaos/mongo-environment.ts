import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Db, type Document, MongoClient, type Timestamp } from 'mongodb';
import { startMongo } from '../../tools/servers/mongo.ts';
import { startProxy } from '../../tools/servers/proxy.ts';
import { HOST } from '../../tools/servers/sandbox.ts';
import { APP_NAME } from '../support/standalone-app.ts';
import type { ChaosEnvironment, FinishedTask } from './environment.ts';

const TASKS_COLLECTION = 'task_queue_tasks';
const FINISHED_STATES = ['COMPLETED', 'ERROR', 'CANCELLED'];

export async function startMongoEnvironment(): Promise<ChaosEnvironment> {
  const server = await startMongo({ members: 3 });
  const url = server.url.replace('/?', '/chaos?');
  const client = await MongoClient.connect(url);
  const [db, admin] = [client.db(), client.db('admin')];
  const findPrimaryPort = async () => Number((await admin.command({ hello: 1 })).me.split(':')[1]);

  // The proxy has a fixed target, so this relay forwards each new connection to the current primary.
  let primaryPort = await findPrimaryPort();
  const relay = createServer({ noDelay: true }, (socket) =>
    pipeline(socket, connect({ host: HOST, port: primaryPort, noDelay: true }), socket, () => {}),
  );
  await once(relay.listen(0, HOST), 'listening');
  const proxy = await startProxy(`mongodb://${HOST}:${(relay.address() as AddressInfo).port}/chaos`);
  let recording: Promise<FinishedTask[]>;

  return {
    url,
    proxy,
    patterns: { commit: 'commitTransaction', claimOrSettle: ['transId', 'changeId'] },
    async startRecording() {
      await db.createCollection('ledger');
      recording = recordFinishedTasks(db, (await admin.command({ hello: 1 })).operationTime);
      recording.catch(() => {});
    },
    disableOutcomes: () =>
      Promise.reject(new Error('--sabotage outcome needs --store postgres, because it uses a trigger.')),
    async terminateSessions() {
      const transactionsPipeline = [
        { $currentOp: { idleSessions: true } },
        { $match: { appName: APP_NAME, transaction: { $exists: true } } },
      ];
      for (let pollCount = 0; pollCount < 20; pollCount++, await sleep(50)) {
        const openTransactions = await admin.aggregate(transactionsPipeline).toArray();
        if (openTransactions.length > 0)
          return void (await admin.command({ killSessions: openTransactions.map(({ lsid }) => ({ id: lsid.id })) }));
      }
      throw new Error('The app had no open transaction to terminate.');
    },
    async failOver() {
      await server.stepDown();
      // A write makes the driver discover the new primary, which `hello` does not.
      await db.collection('elections').insertOne({});
      primaryPort = await findPrimaryPort();
      proxy.disconnectAll();
    },
    countBacklog: () =>
      db
        .collection(TASKS_COLLECTION)
        .countDocuments({ state: { $nin: [...FINISHED_STATES, 'held'] }, type: { $ne: 'scheduled' } }),
    countRetained: () => db.collection(TASKS_COLLECTION).countDocuments({ state: { $in: FINISHED_STATES } }),
    async readRecords() {
      await db.collection('end').insertOne({});
      const ledger = db.collection('ledger').find();
      return { finishedTasks: await recording, ledger: await ledger.map(({ entry }): string => entry).toArray() };
    },
    async stop() {
      await Promise.all([client.close(), proxy.stop()]);
      relay.close();
      await server.stop();
    },
  };
}

/** Records finished tasks from a change stream, until a document is inserted into the collection `end`. */
async function recordFinishedTasks(db: Db, startAtOperationTime: Timestamp): Promise<FinishedTask[]> {
  const fields = ['type', 'state', 'startedAt', 'errorMessage'].map((name) => [
    name,
    { $ifNull: [`$fullDocument.${name}`, `$updateDescription.updatedFields.${name}`] },
  ]);
  const changes = db.watch<Document, Document>(
    [
      {
        $match: {
          'ns.coll': { $in: [TASKS_COLLECTION, 'end'] },
          operationType: { $in: ['insert', 'update', 'replace'] },
        },
      },
      { $project: { collection: '$ns.coll', id: '$documentKey._id', fields: Object.fromEntries(fields) } },
    ],
    { startAtOperationTime },
  );
  const unfinished = new Map<string, Document>();
  const finishedTasks: FinishedTask[] = [];
  for await (const { collection, id, fields: changedFields } of changes) {
    if (collection === 'end') break;
    const task = { ...unfinished.get(id), ...changedFields };
    unfinished.set(id, task);
    if (!FINISHED_STATES.includes(task.state)) continue;
    unfinished.delete(id);
    const { type, state: status, startedAt, errorMessage: error = null } = task;
    finishedTasks.push({ id, type, status, claimedAt: startedAt?.getTime(), error });
  }
  return finishedTasks;
}
