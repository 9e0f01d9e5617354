import { expect, it } from '@jest/globals';
import { bundleEntry, describeWith } from '../support/index.ts';
import { FAULT_NAMES } from './fault-injector.ts';
import { type ChaosOptions, runChaos } from './run.ts';

const TEST_TIMEOUT_MS = 400_000;

async function runShortChaos(options: Pick<ChaosOptions, 'store'> & Partial<ChaosOptions>) {
  const workerBundle = await bundleEntry('test/chaos/worker.ts');
  return runChaos({ seed: 1, tasks: 5_000, faults: 30, workerBundle, ...options });
}

const getViolated = (violations: object) =>
  Object.fromEntries(Object.entries(violations).filter(([, violators]) => violators.length > 0));

for (const [store, name] of [
  ['postgres', 'PostgreSQL'],
  ['mongo', 'MongoDB'],
] as const) {
  describeWith(store, `the chaos run, on ${name}`, () => {
    it(
      'loses no task, repeats none, leaves none unfinished, and enforces every limit',
      async () => {
        const { violations, stuck, pruned, faults, auditInput } = await runShortChaos({ store });

        expect(getViolated(violations)).toEqual({});
        expect(stuck).toBe(0);
        // These assertions show that the invariants above were exercised.
        expect(pruned).toBeGreaterThan(0);
        expect(Object.keys(faults).length).toBeGreaterThanOrEqual(FAULT_NAMES.length - 1);
        expect([...new Set(auditInput.entries.map(({ type }) => type))]).toEqual(
          expect.arrayContaining(
            'plain batch flaky errorHandler slow spawned unique debounced child ordered limited groupLimited rated scheduled'.split(
              ' ',
            ),
          ),
        );
      },
      TEST_TIMEOUT_MS,
    );
  });
}

describeWith('postgres', 'a sabotaged chaos run, on PostgreSQL', () => {
  it(
    'finds tasks that committed twice when there is no outcome row',
    async () => {
      const { violations } = await runShortChaos({ store: 'postgres', sabotage: 'outcome', tasks: 3_000, faults: 20 });

      expect(violations.repeated).not.toEqual([]);
    },
    TEST_TIMEOUT_MS,
  );

  it(
    'finds limit violations when the handlers have none',
    async () => {
      const { violations } = await runShortChaos({ store: 'postgres', sabotage: 'limits', tasks: 1_000, faults: 0 });

      expect(Object.keys(getViolated(violations))).toEqual([
        'above a concurrency limit',
        'above the rate limit',
        'out of order',
      ]);
    },
    TEST_TIMEOUT_MS,
  );
});
