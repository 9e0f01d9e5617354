// Installs the peers and builds the package if necessary, then runs main.ts or report.ts.
import { spawnSync } from 'node:child_process';
import { statSync } from 'node:fs';
import { dirname, join } from 'node:path';

const benchDirectory = import.meta.dirname;
const args = process.argv.slice(2);

function runCommand(command, commandArgs, cwd = dirname(benchDirectory)) {
  const { status, error } = spawnSync(command, commandArgs, { cwd, stdio: 'inherit' });
  if (error) throw error;
  if (status !== 0) process.exit(status ?? 1);
}

const getModifiedMs = (path) => statSync(join(benchDirectory, path), { throwIfNoEntry: false })?.mtimeMs ?? 0;
if (getModifiedMs('node_modules/.package-lock.json') < getModifiedMs('package-lock.json')) {
  runCommand('npm', ['ci', '--no-audit', '--no-fund'], benchDirectory);
}

if (args[0] === 'report') {
  runCommand(process.execPath, [join(benchDirectory, 'report.ts'), ...args.slice(1)]);
} else {
  const needsBuild = !args.some((arg) => ['--no-build', '--list', '--help', '-h', '--tune'].includes(arg));
  if (needsBuild) runCommand('npm', ['run', 'build', '--silent']);
  runCommand(process.execPath, [join(benchDirectory, 'main.ts'), ...args]);
}
