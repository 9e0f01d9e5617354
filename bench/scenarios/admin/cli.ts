import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { getMonotonicMs, getRatePerSecond } from '../../harness/clock.ts';
import type { Measurements } from '../../harness/statistics.ts';
import type { Trial } from '../../harness/trial.ts';
import type { Backlog } from '../drain.ts';
import { createArray, createPlainTask } from '../tasks.ts';
import { measureMedianMs } from './reads.ts';

/** Measures each command from process start to process exit. */
export async function measureCli(trial: Trial<Backlog>): Promise<Measurements> {
  const cliPath = join(trial.config.packageDirectory, 'dist/esm/src/cli/main.js');
  const runCommand = async (name: string, input = ''): Promise<Record<string, unknown>> => {
    const execution = promisify(execFile)(process.execPath, [
      cliPath,
      name,
      '--json',
      '--url',
      trial.config.urls.direct,
    ]);
    execution.child.stdin!.end(input);
    return JSON.parse((await execution).stdout) as Record<string, unknown>;
  };
  const taskCount = trial.applyScale(trial.params.tasks);
  const lines = createArray(taskCount, (index) => JSON.stringify(createPlainTask(index))).join('\n');
  await runCommand('migrate');

  const startMs = getMonotonicMs();
  assert.equal((await runCommand('enqueue', lines)).created, taskCount);
  const rate = getRatePerSecond(taskCount, getMonotonicMs() - startMs);
  return { rate, stats: await measureMedianMs(() => runCommand('stats')) };
}
