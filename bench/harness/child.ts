import assert from 'node:assert/strict';
import { once } from 'node:events';
import { registerPackageResolution } from './package-resolution.ts';
import type { TrialConfig } from './processes.ts';
import { loadCases } from './suites.ts';
import { Trial } from './trial.ts';

// The IPC channel closes when the parent process exits for any reason, so no child process is orphaned.
process.on('disconnect', () => process.exit());

const config = JSON.parse(process.argv[2]!) as TrialConfig;
registerPackageResolution(config.packageDirectory);
const cases = await loadCases(config.suite);
const benchmarkCase = cases.find(({ id, store }) => id === config.caseId && store === config.store);
assert(benchmarkCase);
const trial = await Trial.start(config);

if (config.role === undefined) {
  process.send!(await benchmarkCase.measure(trial));
} else {
  const runSubprocess = await benchmarkCase.prepareSubprocess!(trial, config.role);
  process.send!({});
  await once(process, 'message');
  process.send!(await runSubprocess());
}
