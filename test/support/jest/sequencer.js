import { relative } from 'node:path';
import Sequencer from '@jest/test-sequencer';

/** The slow test files, in the order in which they start. A file that is missing here is only started later. */
const SLOW_FILES = [
  'test/chaos/chaos.spec.ts',
  'test/dashboard/dashboard.spec.ts',
  'test/conformance/flow/limits.spec.ts',
  'test/upgrade/from-first-release.spec.ts',
  'test/upgrade/side-by-side.spec.ts',
  'test/example/example.spec.ts',
  'test/conformance/faults/crashes.spec.ts',
  'test/docs/compile.spec.ts',
  'test/conformance/flow/successor-cache.spec.ts',
  'test/conformance/flow/cost.spec.ts',
  'test/postgres/faults/growth.spec.ts',
  'test/conformance/flow/ordered.spec.ts',
  'test/conformance/flow/group-starvation.spec.ts',
  'test/conformance/model/state-machine.spec.ts',
  'test/conformance/faults/shutdown.spec.ts',
  'test/conformance/faults/network.spec.ts',
  'test/conformance/faults/rescue.spec.ts',
];

/**
 * Starts the slow files first, so that no worker is left running one of them at the end. Jest's own order does so only
 * when its cache has the durations of an earlier run, which CI does not have.
 */
export default class SlowFirstSequencer extends Sequencer {
  sort(tests) {
    const getRank = ({ path, context }) => {
      const index = SLOW_FILES.indexOf(relative(context.config.rootDir, path));
      return index === -1 ? SLOW_FILES.length : index;
    };
    return super.sort(tests).toSorted((a, b) => getRank(a) - getRank(b));
  }
}
