import type { Worker } from './worker.js';

/**
 * Runs the worker until no task of `types` is due. With `until`, the clock then jumps to the next due time, repeatedly,
 * so that retries and schedules run in the order in which they would have.
 */
export async function runDue(worker: Worker, types: string[], until: Date | undefined): Promise<void> {
  const { clock, store } = worker.dependencies;
  const spanMs = until ? until.getTime() - (await store.schedules.getTime()).getTime() : 0;
  // This is read after the database's clock, so latency can only make the last round later than `until`, never earlier.
  const startedAt = performance.now();
  const getRemainingMs = (): number => spanMs - clock.offsetMs - (performance.now() - startedAt);
  using _simulation = clock.simulate(types);
  for (;;) {
    const isLastRound = getRemainingMs() <= 0;
    await runUntilIdle(worker, types);
    if (isLastRound || worker.isClosed) return;
    const rateWindows = worker.claimer.getLimiters(types).map(({ rateWindowOpensAt }) => rateWindowOpensAt);
    const nextDueInMs = Math.min(worker.maintenance.nextDueAt, ...rateWindows) - performance.now();
    clock.advance(Math.max(1, Math.ceil(Math.min(nextDueInMs, getRemainingMs()))));
  }
}

/** Ticks until a whole tick claims nothing and makes nothing ready. */
async function runUntilIdle(worker: Worker, types: string[]): Promise<void> {
  const { dependencies, maintenance } = worker;
  const typeStates = types.map((type) => dependencies.typeStates.get(type)!);
  const limiters = worker.claimer.getLimiters(types);
  const isIdle = (): boolean =>
    maintenance.isIdle &&
    typeStates.every(({ mayHaveTasks, unsettledCount }) => !mayHaveTasks && unsettledCount === 0) &&
    limiters.every((limiter) => limiter.isIdle);
  const countSteps = (): number => typeStates.reduce((sum, state) => sum + state.claimCount, maintenance.changeCount);

  for (let stepCount = -1; stepCount !== countSteps() && !worker.isClosed;) {
    stepCount = countSteps();
    for (const limiter of limiters) limiter.resetRateWindow();
    worker.tick();
    await dependencies.conditions.waitUntil(() => worker.isClosed || isIdle(), { rejectOnFailure: true });
  }
}
