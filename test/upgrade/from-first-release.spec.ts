import { beforeAll, expect, it } from '@jest/globals';
import { waitUntil } from '../support/expectations.ts';
import { type AppProcess, forkApp, startApp } from './app-process.ts';
import type { Instructions } from './app.ts';
import { describeEachStore, type UpgradeDatabase } from './databases.ts';
import { CURRENT_VERSION } from './releases.ts';

const HISTORY_SIZE = 1_000_000;
const SETUP_TIMEOUT_MS = 600_000;
const LARGE_DATA = '한글 '.repeat(20_000);
const REF = { table: 'order', id: '7' };
const RETAINED_KEY = { uniqueKey: 'retained', uniqueFor: '1h' };
const DEBOUNCE = { debounce: { key: 'waiting', wait: '1h', maxWait: '2h' } };
const SUCCESSOR_DEBOUNCE = { debounce: { key: 'running', wait: 1 } };
/** 0.1.0 does not run `backlog`, so those tasks stay PENDING until the upgrade. */
const LIVE_WORKER_TYPES = ['plain', 'paused', 'nonTransactional', 'rated', 'declared'];

// The tests are the stages of one upgrade, so each depends on the ones before it.
describeEachStore('an upgrade from 0.1.0', (createDatabase, kind) => {
  let database: UpgradeDatabase;
  let oldApp: AppProcess;
  let newApp: AppProcess;
  let stateBefore: Awaited<ReturnType<typeof readState>>;
  /** The ids of all tasks, by a name that describes the task at the time of the migration. */
  const ids: Record<string, string> = {};

  async function enqueue(name: string, type: string, payload: Instructions = {}, options = {}, app = oldApp) {
    const { id, created } = await app.tasks.enqueue(type, payload, options);
    expect(created).toBe(true);
    ids[name] = id;
  }

  const getTask = (name: string, app = newApp) => app.admin.get(ids[name]!);
  const waitForTasks = (app: AppProcess, names: string[]) =>
    Promise.all(names.map((name) => app.tasks.waitFor(ids[name]!, { timeout: false })));

  async function writeFinishedTasks() {
    await enqueue('completed', 'plain', { data: 'result', progress: 100 }, { ref: REF, group: 'a', priority: 3 });
    await enqueue('completedLarge', 'plain', { data: LARGE_DATA });
    await enqueue('completedWithKey', 'plain', {}, RETAINED_KEY);
    await enqueue('copied', 'plain');
    await enqueue('error', 'plain', { failureCount: 1 }, { ref: REF });
    await enqueue('cancelled', 'backlog');
    await enqueue('cancelledByParent', 'backlog', {}, { after: ids.error });
    for (const index of [1, 2, 3]) await enqueue(`rated${index}`, 'rated');
    await oldApp.tasks.cancel(ids.cancelled!);
    await waitForTasks(oldApp, Object.keys(ids));
    await database.copyFinishedTask(ids.copied!, HISTORY_SIZE);
  }

  async function writePendingTasks() {
    await enqueue('pending', 'backlog', { data: 'pending' }, { ref: REF, group: 'a', priority: -2, retries: 4 });
    await enqueue('pendingLarge', 'backlog', { data: LARGE_DATA });
    await enqueue('pendingWithKey', 'backlog', {}, { uniqueKey: 'pending' });
    await enqueue('delayed', 'backlog', {}, { delay: '1h' });
    await enqueue('debounced', 'backlog', { data: 'first' }, DEBOUNCE);
    await enqueue('blocked', 'backlog', {}, { after: ids.delayed });
    await enqueue('blockedByMany', 'backlog', {}, { after: [ids.completed, ids.delayed, ids.pending] });
    await enqueue('blockedAfterError', 'backlog', {}, { after: [ids.error, ids.delayed], onDependencyFailure: 'run' });
    for (const index of [1, 2, 3]) await enqueue(`ordered${index}`, 'ordered', { data: index }, { group: 'a' });
    await oldApp.admin.pause('paused');
    await enqueue('paused', 'paused');
    await enqueue('retrying', 'plain', { failureCount: 1, progress: { page: 3 } }, { retries: 1 });
    await waitUntil(async () => (await getTask('retrying', oldApp)).retryCount === 1);
  }

  async function writeSchedules() {
    const schedule = { type: 'plain', cron: '0 12 29 2 *', timeZone: 'Europe/Berlin' };
    await oldApp.tasks.schedule('runtime', { ...schedule, payload: { data: 'runtime' }, group: 'a', priority: 2 });
    await oldApp.tasks.schedule('paused', { ...schedule, payload: {}, missed: 'skip' });
    await oldApp.admin.pauseSchedule('paused');
    ids.scheduled = (await oldApp.admin.runSchedule('runtime')).id;
    await waitForTasks(oldApp, ['scheduled']);
  }

  async function writeProcessingTasks(crashingApp: AppProcess) {
    const waitForSuspension = (app: AppProcess, count: number) =>
      waitUntil(async () => (await app.getState()).suspendedIds.length === count);
    await crashingApp.boot();
    await enqueue('crashedUncommitted', 'crash', { suspend: true });
    await waitForSuspension(crashingApp, 1);
    await enqueue('crashedCommitted', 'crash', { crashAfterCommit: true, data: 'committed' });
    await crashingApp.exited;

    await enqueue('running', 'plain', { suspend: true, progress: 50 });
    await enqueue('runningToCancel', 'plain', { suspend: true });
    await enqueue('runningWithKey', 'plain', { suspend: true }, { uniqueKey: 'running key', uniqueFor: '1h' });
    await enqueue('runningNonTransactional', 'nonTransactional', { suspend: true });
    await enqueue('runningDebounced', 'plain', { suspend: true }, SUCCESSOR_DEBOUNCE);
    await waitForSuspension(oldApp, 5);
    await enqueue('successor', 'plain', { data: 'first' }, SUCCESSOR_DEBOUNCE);
    await enqueue('blockedByRunning', 'backlog', {}, { after: ids.running });
    await waitUntil(async () => (await getTask('running', oldApp)).progress === 50);
  }

  async function readState({ admin, tasks }: AppProcess) {
    const details: Record<string, any> = {};
    for (const [name, id] of Object.entries(ids)) {
      details[name] = await admin.get(id);
      // The message is a sentence that each release derives from the other fields of `waiting`.
      delete details[name].waiting?.message;
    }
    return {
      details,
      tasks: await Promise.all(Object.values(ids).map((id) => tasks.get(id))),
      tasksByRef: await tasks.findByRef(REF),
      schedules: await admin.schedules(),
    };
  }

  beforeAll(async () => {
    database = await createDatabase();
    let crashingApp: AppProcess;
    [oldApp, crashingApp, newApp] = await Promise.all([
      startApp('0.1.0', database.url, { types: LIVE_WORKER_TYPES, lease: '1h' }),
      forkApp('0.1.0', database.url, { types: ['crash'], lease: '1h' }),
      forkApp('current', database.url, { worker: false }),
    ]);
    await writeFinishedTasks();
    await writePendingTasks();
    await writeSchedules();
    await writeProcessingTasks(crashingApp);
    stateBefore = await readState(oldApp);
  }, SETUP_TIMEOUT_MS);

  it('migrates while 0.1.0 runs handlers, and reads all tasks and schedules as 0.1.0 did', async () => {
    expect(await database.readVersions()).toEqual({ version: 1 });
    await newApp.boot();

    expect(await database.readVersions()).toEqual({ version: CURRENT_VERSION, minVersion: 2 });
    expect(await readState(newApp)).toEqual(stateBefore);
    expect(await database.countCopies()).toBe(HISTORY_SIZE);
    expect(stateBefore.schedules.schedules.map(({ name, paused }) => [name, paused])).toEqual([
      ['@declared', false],
      ['paused', true],
      ['runtime', false],
    ]);
    expect(stateBefore.details).toMatchObject({
      completed: { status: 'COMPLETED', result: 'result', progress: 100 },
      error: { status: 'ERROR', errorMessage: 'Attempt 1 failed' },
      cancelledByParent: { status: 'CANCELLED' },
      delayed: { waiting: { reason: 'scheduled' } },
      retrying: { waiting: { reason: 'backoff' } },
      blocked: { waiting: { reason: 'dependency' } },
      successor: { waiting: { reason: 'debounce' } },
      paused: { waiting: { reason: 'paused' } },
      crashedCommitted: { status: 'PROCESSING' },
      crashedUncommitted: { status: 'PROCESSING' },
      running: { status: 'PROCESSING' },
    });
  });

  it('keeps 0.1.0 from booting again', async () => {
    await expect(startApp('0.1.0', database.url)).rejects.toMatchObject({
      code: 'SCHEMA_MISMATCH',
      message: expect.stringContaining('Upgrade nestjs-task-queue'),
    });
  });

  it.each(['0.1.0', 'current'])('deduplicates enqueues of release %s by the existing keys', async (release) => {
    const { tasks } = release === 'current' ? newApp : oldApp;
    const results = await tasks.enqueueMany([
      { type: 'backlog', uniqueKey: 'pending' },
      { type: 'plain', ...RETAINED_KEY },
      { type: 'plain', uniqueKey: 'running key' },
      { type: 'backlog', payload: { data: release }, ...DEBOUNCE },
      { type: 'plain', payload: { data: release }, ...SUCCESSOR_DEBOUNCE },
    ]);
    const owners = ['pendingWithKey', 'completedWithKey', 'runningWithKey', 'debounced', 'successor'];
    expect(results).toEqual(owners.map((name) => ({ id: ids[name], created: false })));
  });

  it(`lets a running 0.1.0 process enqueue and send heartbeats, ${kind === 'mongo' ? 'and' : 'but not'} claim`, async () => {
    await enqueue('late', 'plain');
    await enqueue('lateLarge', 'backlog', { data: LARGE_DATA }, { uniqueKey: 'late', after: ids.late });
    if (kind === 'mongo') await waitForTasks(oldApp, ['late']);
    else await waitUntil(async () => (await oldApp.getState()).outageMessages.length > 0);

    const { worker } = await getTask('running');
    const getHeartbeatAge = async () => (await newApp.admin.workers()).find(({ id }) => id === worker)!.silentMs;
    const startedAt = performance.now();
    await waitUntil(async () => performance.now() - startedAt > (await getHeartbeatAge()));
    expect((await getTask('late')).status).toBe(kind === 'mongo' ? 'COMPLETED' : 'PENDING');
  });

  it('lets a running 0.1.0 process settle its tasks, beside a worker of the current release', async () => {
    await newApp.execution.start();
    await newApp.tasks.cancel(ids.runningToCancel!);
    await oldApp.resumeHandlers();
    const names = ['running', 'runningWithKey', 'runningNonTransactional', 'runningDebounced'];
    await waitForTasks(newApp, names);
    await oldApp.stop();

    for (const name of names) {
      const { worker } = stateBefore.details[name];
      expect(await getTask(name)).toMatchObject({ status: 'COMPLETED', attempts: [{ worker, outcome: 'completed' }] });
    }
    expect(await newApp.tasks.enqueue('plain', {}, { uniqueKey: 'running key' })).toEqual({
      id: ids.runningWithKey,
      created: false,
    });
  });

  it('rescues the tasks of a killed 0.1.0 worker, and repeats only the uncommitted one', async () => {
    await database.expireLease(stateBefore.details.crashedCommitted.worker);
    await waitForTasks(newApp, ['crashedCommitted', 'crashedUncommitted']);

    expect(await getTask('crashedCommitted')).toMatchObject({
      result: 'committed',
      attempts: [{ outcome: 'completed' }],
    });
    expect((await getTask('crashedUncommitted')).attempts).toMatchObject([
      { outcome: 'crashed' },
      { outcome: 'completed' },
    ]);
  });

  it('counts the starts of 0.1.0 against a rate limit, and keeps a paused type paused', async () => {
    for (const index of [4, 5, 6]) await enqueue(`rated${index}`, 'rated', {}, {}, newApp);
    await waitForTasks(newApp, ['rated4', 'rated5']);

    expect((await getTask('rated6')).waiting).toMatchObject({ reason: 'rate-limit' });
    expect((await getTask('paused')).waiting).toMatchObject({ reason: 'paused' });
  });

  it("commits every task's writes exactly once", async () => {
    const { admin } = newApp;
    await admin.cancel(ids.rated6!);
    await admin.resume('paused');
    for (const name of ['delayed', 'debounced', 'retrying']) await admin.runNow(ids[name]!);
    ids.scheduledAgain = (await admin.runSchedule('runtime')).id;
    ids.declared = (await admin.runSchedule('@declared')).id;
    const names = Object.keys(ids);
    const tasks = await waitForTasks(newApp, names);
    await newApp.stop();

    const failedNames = ['error', 'cancelled', 'cancelledByParent', 'runningToCancel', 'rated6'];
    expect(names.filter((_, index) => tasks[index]!.status !== 'COMPLETED')).toEqual(failedNames);
    const ledger = await database.readLedger();
    const getName = (taskId: string) => names.find((name) => ids[name] === taskId) ?? taskId;
    expect(ledger.map(({ id }) => getName(id)).sort()).toEqual(
      names.filter((name) => !failedNames.includes(name)).sort(),
    );
    expect(Object.fromEntries(ledger.map((entry) => [getName(entry.id), entry]))).toMatchObject({
      pending: { release: 'current', data: 'pending', group: 'a', context: 'tenant of 0.1.0' },
      pendingLarge: { data: LARGE_DATA },
      lateLarge: { data: LARGE_DATA },
      retrying: { lastProgress: { page: 3 } },
      debounced: { data: 'current' },
      successor: { data: 'current' },
      scheduledAgain: { data: 'runtime', group: 'a' },
      runningNonTransactional: { release: '0.1.0' },
      crashedCommitted: { release: '0.1.0' },
      crashedUncommitted: { release: 'current' },
    });
    const orderedEntries = ledger.filter(({ type }) => type === 'ordered').sort((a, b) => a.startedAt - b.startedAt);
    expect(orderedEntries.map(({ data }) => data)).toEqual([1, 2, 3]);
  });
});
