import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { MongoClient, type Document } from 'mongodb';
import { requireProgram } from './programs.ts';
import { HOST, Sandbox } from './sandbox.ts';

export interface MongoOptions {
  /** The size of the replica set; 0 is a standalone server. Default 1. */
  members?: 0 | 1 | 3;
}

export interface MongoServer {
  /** The connection string, without a database name. */
  url: string;
  stop: () => Promise<void>;
  /** Steps the primary down and resolves after the election. With several members, a different member is elected. */
  stepDown: () => Promise<void>;
}

const REPLICA_SET = 'rs0';
const ELECTION_TIMEOUT_MS = 60_000;

/** Starts a private MongoDB on loopback, with test commands (fail points) enabled. */
export async function startMongo({ members = 1 }: MongoOptions = {}): Promise<MongoServer> {
  const command = requireProgram('mongo');
  return Sandbox.start({ name: 'mongo' }, async (sandbox) => {
    const hosts: string[] = [];
    do hosts.push(await startMember(sandbox, command, members > 0));
    while (hosts.length < members);
    if (members > 0) await initiateReplicaSet(hosts);
    return {
      url: `mongodb://${hosts.join(',')}/${members > 0 ? `?replicaSet=${REPLICA_SET}` : ''}`,
      stepDown: () => stepDown(hosts),
    };
  });
}

async function startMember(sandbox: Sandbox, command: string, isReplicated: boolean): Promise<string> {
  const { port } = await sandbox.listen((candidatePort) => {
    const dataDirectory = join(sandbox.directory, String(candidatePort));
    mkdirSync(dataDirectory, { recursive: true });
    const args = [
      `--dbpath=${dataDirectory}`,
      `--bind_ip=${HOST}`,
      `--port=${candidatePort}`,
      '--nounixsocket',
      '--wiredTigerCacheSizeGB=0.5',
      '--setParameter=enableTestCommands=1',
      '--setParameter=diagnosticDataCollectionEnabled=false',
      ...(isReplicated ? [`--replSet=${REPLICA_SET}`, '--oplogSize=256'] : []),
    ];
    return { command, args, readyPattern: /Waiting for connections/ };
  });
  return `${HOST}:${port}`;
}

async function initiateReplicaSet(hosts: string[]): Promise<void> {
  await runCommand(hosts[0]!, {
    replSetInitiate: {
      _id: REPLICA_SET,
      members: hosts.map((host, _id) => ({ _id, host })),
      // A much shorter `electionTimeoutMillis` causes spurious elections on a loaded machine.
      settings: { electionTimeoutMillis: 2000, heartbeatIntervalMillis: 250 },
    },
  });
  await waitForPrimary(hosts);
}

async function stepDown(hosts: string[]): Promise<void> {
  const primary = await waitForPrimary(hosts);
  const secondaries = hosts.filter((host) => host !== primary);
  if (secondaries.length === 0) {
    await runCommand(primary, { replSetStepDown: 1, secondaryCatchUpPeriodSecs: 0, force: true });
    await waitForPrimary(hosts);
    return;
  }
  await runCommand(primary, { replSetStepDown: 30, secondaryCatchUpPeriodSecs: 20 });
  await waitForPrimary(secondaries);
  // Makes the former primary electable immediately, so that `stepDown` can be called repeatedly.
  await runCommand(primary, { replSetFreeze: 0 });
}

/** Waits until one of `hosts` is the writable primary and all other hosts are secondaries. Returns the primary. */
async function waitForPrimary(hosts: string[]): Promise<string> {
  const deadline = Date.now() + ELECTION_TIMEOUT_MS;
  while (Date.now() < deadline) {
    const states = await Promise.all(hosts.map((host) => runCommand(host, { hello: 1 })));
    const primary = hosts[states.findIndex((state) => state.isWritablePrimary)];
    if (primary && states.every((state) => state.isWritablePrimary || state.secondary)) return primary;
    await sleep(100);
  }
  throw new Error(`MongoDB elected no primary among ${hosts.join(', ')} in ${ELECTION_TIMEOUT_MS} ms.`);
}

async function runCommand(host: string, command: Document): Promise<Document> {
  const client = new MongoClient(`mongodb://${host}`, { directConnection: true });
  try {
    return await client.db('admin').command(command);
  } finally {
    await client.close();
  }
}
