import { quoteSchema } from '../../../migrations/postgres/index.js';
import { waitAtMost } from '../../core/deadline-timer.js';
import { TaskQueueError } from '../../core/errors.js';
import type { AdminStore } from '../../core/store/admin.store.js';
import type { MaintenanceStore } from '../../core/store/maintenance.store.js';
import type { StoreOptimizations } from '../../core/store/optimizations.js';
import type { RequestStore } from '../../core/store/request.store.js';
import type { ScheduleStore } from '../../core/store/schedule.store.js';
import type { Isolation } from '../../core/store/task-transaction.js';
import type { StoreInfo, StoreSettings, TaskStore } from '../../core/store/task.store.js';
import type { WorkerStore } from '../../core/store/worker.store.js';
import { createAdminStore } from './admin/admin.store.js';
import { cancelTasks, rescheduleTask } from './cancel.js';
import { listGroups, queryCandidates } from './claim/candidates.js';
import { Claimer } from './claim/claimer.js';
import { ignoreClientErrors } from './driver/clone-pool.js';
import { EnginePool } from './driver/engine-pool.js';
import { filterUnfinishedIds, findTasks, listDependencies } from './find.js';
import { getUncheckedParentIds, insertCoalesced, insertTasks } from './insert.js';
import { PostgresMaintenanceStore } from './maintenance.store.js';
import { migrate } from './migrate.js';
import { PostgresNotifier } from './notifier.js';
import type { AppDatabase, OrmAdapter } from './orm-adapter.js';
import { PostgresScheduleStore } from './schedule.store.js';
import { settleClaims, updateClaimedTask } from './settle.js';
import type { CallerTransaction, StoreContext } from './store-context.js';
import { endTransactions } from './transaction/tags.js';
import { WorkerConnection } from './worker-connection.js';

/** Claims, settlements, enqueues and maintenance each send one statement at a time. Connections open on demand. */
const ENGINE_POOL_SIZE = 5;
const LONG_TIMEOUT_MS = 120_000;
/** A lost notification only delays work by a tick, so a shutdown does not wait long for an unresponsive server. */
const FLUSH_TIMEOUT_MS = 1_000;
const MIN_SERVER_VERSION = 14;

export class PostgresStore implements TaskStore {
  readonly transactionOptionName = 'manager';
  readonly requests: RequestStore;
  readonly worker: WorkerStore;
  readonly maintenance: MaintenanceStore;
  readonly schedules: ScheduleStore;
  readonly admin: AdminStore;
  readonly notifier: PostgresNotifier;
  readonly optimizations: StoreOptimizations;
  private readonly db: StoreContext;
  private readonly adapter: OrmAdapter;
  private readonly workerConnection: WorkerConnection;

  constructor(
    private readonly app: AppDatabase,
    private readonly settings: StoreSettings,
  ) {
    if (!app.pool.listeners('connect').includes(ignoreClientErrors)) app.pool.on('connect', ignoreClientErrors);
    const pool = new EnginePool(app.pool, {
      size: ENGINE_POOL_SIZE,
      timeoutMs: Math.min(LONG_TIMEOUT_MS, Math.max(5_000, settings.leaseMs / 2)),
    });
    this.notifier = new PostgresNotifier(pool, settings);
    const db: StoreContext = (this.db = {
      quotedSchema: quoteSchema(settings.schema),
      pool,
      longTimeout: pool.withTimeout(LONG_TIMEOUT_MS),
      appPool: { queryRows: (text, values) => pool.queryAppPool(text, values) },
      notifier: this.notifier,
      clock: settings.clock,
    });
    const adapter = (this.adapter = app.createAdapter(db));
    const connection = (this.workerConnection = new WorkerConnection(db, app.pool, settings));
    const claimer = new Claimer(db);

    this.maintenance = new PostgresMaintenanceStore(db);
    this.schedules = new PostgresScheduleStore(db);
    this.admin = createAdminStore(db, app.pool);
    this.requests = {
      resolveTransaction: (explicit, ambient) => adapter.resolveTransaction(explicit, ambient),
      afterCommit: (transaction: CallerTransaction, callback) => transaction.afterCommit(callback),
      insert: (tasks, transaction?: CallerTransaction) => insertTasks(db, tasks, transaction),
      insertCoalesced: (tasks) => insertCoalesced(db, tasks),
      find: (selector, transaction?: CallerTransaction) => findTasks(db, selector, transaction),
      filterUnfinishedIds: (ids) => filterUnfinishedIds(db, ids),
      listDependencies: (id) => listDependencies(db, id),
      cancel: (selector, exceptIds, transaction?: CallerTransaction) =>
        cancelTasks(db, selector, exceptIds, transaction),
      reschedule: (id, runAt, transaction?: CallerTransaction) => rescheduleTask(db, id, runAt, transaction),
    };
    this.worker = {
      listen: (listener) => connection.listen(listener),
      register: (worker) => connection.register(worker),
      heartbeat: (worker, runningCount) => connection.sendHeartbeat(worker, runningCount),
      claim: (request) => claimer.claim(request),
      queryCandidates: (query) => queryCandidates(db, query),
      claimIfVersion: (request) => claimer.claimIfVersion(request),
      createTransaction: (spec) => adapter.createTransaction(spec),
      terminateTransactions: (claims) => endTransactions(db, claims),
      settle: (settlements) => settleClaims(db, settlements),
      updateClaimedTask: (claim, changes) => updateClaimedTask(db, claim, changes),
      reconcile: (worker, ownedClaims) => claimer.reconcile(worker, ownedClaims),
    };
    this.optimizations = {
      rescanReadyTasks: (immediately) => claimer.rescanner.requestRescan(immediately),
      getUncheckedParentIds,
      successors: {
        listGroups: (type, groups, limit) => listGroups(db, type, groups, limit),
        claimSuccessors: (request, predecessorIds) => claimer.claimIfVersion(request, predecessorIds),
      },
    };
  }

  async open(options: { migrate: boolean }): Promise<StoreInfo> {
    const [row] = await this.db.pool.queryRows(
      `SELECT current_setting('server_version_num')::integer / 10000, upper(current_setting('default_transaction_isolation'))`,
    );
    const [version, isolation] = row as [string, Isolation];
    if (Number(version) < MIN_SERVER_VERSION) {
      throw createUnsupportedError(`PostgreSQL ${MIN_SERVER_VERSION} or later, and the server is version ${version}.`);
    }
    await this.db.pool.configure(isolation);
    const installation = await migrate(this.db, this.app.pool, this.settings.schema, options.migrate);
    this.adapter.install(isolation);
    return { installation };
  }

  async close(): Promise<void> {
    this.adapter.close();
    await waitAtMost(FLUSH_TIMEOUT_MS, this.notifier.flush());
    await Promise.all([this.workerConnection.close(), this.db.pool.close()]);
  }
}

export function createUnsupportedError(requirement: string): TaskQueueError {
  return new TaskQueueError('INVALID_CONFIGURATION', `The task queue needs ${requirement}`);
}
