import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, it, jest } from '@jest/globals';
import { findProjectRoot } from '../../tools/servers/programs.ts';
import { afterFile } from '../support/index.ts';
import { getPostgresBinDirectory, POSTGRES_VERSIONS } from './postgres-versions.ts';
import { COMMAND_TIMEOUT_MS, runCommand } from './run-command.ts';

jest.setTimeout(COMMAND_TIMEOUT_MS);

const reportDirectory = mkdtempSync(join(tmpdir(), 'task-queue-conformance-'));
afterFile(() => rmSync(reportDirectory, { recursive: true, force: true }));

// The versions run concurrently, because the conformance tests spend much of their time waiting for timers.
it.concurrent.each(POSTGRES_VERSIONS)('passes the conformance suite on PostgreSQL %i', async (version) => {
  // The report goes to a file, because Nest also logs to stdout.
  const reportPath = join(reportDirectory, `${version}.json`);
  const jestArgs = ['test/conformance', '-t', 'on PostgreSQL', '--maxWorkers=2', '--json', '--outputFile', reportPath];
  const env = { POSTGRES_BIN: join(getPostgresBinDirectory(version), 'postgres') };
  await runCommand(findProjectRoot(), ['npm', 'test', '--', ...jestArgs], env);
  expect(JSON.parse(readFileSync(reportPath, 'utf8')).numPassedTests).toBeGreaterThan(0);
});
