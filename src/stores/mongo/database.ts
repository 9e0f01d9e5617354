import type { ClientSession, Collection, Db, DbOptions, Document, MongoClient, Timestamp } from 'mongodb';
import type { StoreSettings } from '../../core/store/task.store.js';
import type * as Documents from './documents.js';
import { withTimeout } from './errors.js';
import { ServerClock } from './server-clock.js';

/** The driver options of one statement. */
export interface OperationOptions {
  session?: ClientSession;
  maxTimeMS?: number;
  socketTimeoutMS?: number;
}

export interface Installation {
  id: string;
  version: number;
  /** Stored so that the store can get the `Timestamp` class of the app's copy of the driver without importing it. */
  stamp: Timestamp;
}

/** These override the defaults of the app's client. */
export const DB_OPTIONS: DbOptions = {
  writeConcern: { w: 'majority' },
  readConcern: { level: 'local' } as DbOptions['readConcern'],
  readPreference: 'primary',
  ignoreUndefined: true,
  promoteValues: true,
  promoteLongs: true,
  useBigInt64: false,
  raw: false,
};

export const TRANSACTION_OPTIONS = {
  readConcern: { level: 'snapshot' },
  writeConcern: { w: 'majority' },
  readPreference: 'primary',
} as const;

/** Longer than a transaction can hold a lock on a server with default settings. */
export const LONG_TIMEOUT_MS = 90_000;
const MIN_TIMEOUT_MS = 5_000;
const MAX_TIMEOUT_MS = 2 ** 30;

/** The queue's collections, timeouts and clock on the app's client. */
export class Database {
  /** Has exactly one document, so a pipeline that consists of `$unionWith` stages can start from it. */
  readonly singleton: Collection;
  readonly tasks: Collection<Documents.TaskDocument>;
  readonly outcomes: Collection<Documents.OutcomeDocument>;
  readonly edges: Collection<Documents.EdgeDocument>;
  readonly orphanCandidates: Collection<Documents.OrphanCandidateDocument>;
  readonly workers: Collection<Documents.WorkerDocument>;
  readonly typeStates: Collection<Documents.TypeStateDocument>;
  readonly rateBuckets: Collection<Documents.RateBucketDocument>;
  readonly schedules: Collection<Documents.ScheduleDocument>;
  readonly activity: Collection<Documents.ActivityDocument>;
  readonly notifications: Collection<Documents.NotificationDocument>;

  readonly admin: Db;
  readonly timeoutMs: number;
  /** For a worker's statements. The driver closes a socket that receives nothing for `timeoutMs`. */
  readonly shortTimeout: OperationOptions;
  /** For statements whose size the caller chooses, or that may wait for a lock. */
  readonly longTimeout: OperationOptions;
  readonly clock = new ServerClock(async () => (await this.runCommand({ hello: 1 })).localTime as Date);

  constructor(
    readonly client: MongoClient,
    db: Db,
    readonly settings: StoreSettings,
    readonly installation: Installation,
    /** False on a standalone server. */
    readonly supportsTransactions: boolean,
  ) {
    const getCollection = <T extends Document>(name: string) => db.collection<T>(`${settings.schema}_${name}`);
    this.singleton = getCollection('installation');
    this.tasks = getCollection('tasks');
    this.outcomes = getCollection('outcomes');
    this.edges = getCollection('edges');
    this.orphanCandidates = getCollection('doubts');
    this.workers = getCollection('workers');
    this.typeStates = getCollection('gates');
    this.rateBuckets = getCollection('starts');
    this.schedules = getCollection('schedules');
    this.activity = getCollection('activity');
    this.notifications = getCollection('signals');

    this.admin = client.db('admin', DB_OPTIONS);
    this.timeoutMs = Math.min(Math.max(Math.ceil(settings.leaseMs / 2), MIN_TIMEOUT_MS), MAX_TIMEOUT_MS);
    this.shortTimeout = { maxTimeMS: this.timeoutMs, socketTimeoutMS: this.timeoutMs };
    this.longTimeout = { maxTimeMS: LONG_TIMEOUT_MS, socketTimeoutMS: LONG_TIMEOUT_MS + this.timeoutMs };
  }

  /** Limits a whole operation, including server selection and connection checkout, which no socket timeout covers. */
  readonly withTimeout = <T>(work: Promise<T>): Promise<T> => withTimeout(2 * this.timeoutMs, work);

  runCommand(command: Document): Promise<Document> {
    return this.admin.command(command, { ...this.shortTimeout, readPreference: 'primary' });
  }

  createTimestamp(seconds: number, increment: number): Timestamp {
    return new (this.installation.stamp.constructor as typeof Timestamp)({ t: seconds, i: increment });
  }

  /** Returns the options for a request, which runs in the caller's transaction if there is a `session`. */
  getRequestOptions(session: ClientSession | undefined): OperationOptions {
    return session ? { session } : this.longTimeout;
  }

  /** Waits until a majority has all that the primary has applied. Any write does that, even one that is a no-op. */
  async waitForMajority(): Promise<void> {
    await this.typeStates.deleteOne({ _id: '' }, this.shortTimeout);
  }
}
