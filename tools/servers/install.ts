import { execFileSync } from 'node:child_process';
import { chmodSync, mkdirSync, mkdtempSync, rmSync, statSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { findConda, findExecutable, findProgram, getInstallDirectory, PROGRAMS, type Program } from './programs.ts';
import { isRoot } from './sandbox.ts';

function findMissingPrograms(programs: Program[]): Program[] {
  return programs.filter((program) => !findProgram(program));
}

/** Installs the missing `programs` from conda-forge into `.servers/`. Returns the programs that are still missing. */
export function installFromConda(programs: Program[]): Program[] {
  for (const program of findMissingPrograms(programs)) {
    const { conda: name, envVariable } = PROGRAMS[program];
    if (!findConda() || !name || process.env[envVariable]) continue;
    console.error(`Installing ${name} from conda-forge into .servers/ (once only)`);
    const directory = getInstallDirectory(program);
    mkdirSync(dirname(directory), { recursive: true });
    rmSync(directory, { recursive: true, force: true });
    const prefix = program === 'postgres' ? createWorldReadablePrefix(directory) : directory;
    try {
      createCondaEnvironment(prefix, name);
    } catch (error) {
      console.error(`Could not install ${name}: ${String(error)}`);
    }
  }
  return findMissingPrograms(programs);
}

/** Installs the conda-forge package `packageSpec`, such as `postgresql=14`, into `prefix`. A failure removes `prefix`. */
export function createCondaEnvironment(prefix: string, packageSpec: string): void {
  const conda = findConda();
  if (!conda) throw new Error(`Installing ${packageSpec} needs micromamba, mamba or conda. Put one on PATH.`);
  const channelArgs = ['--override-channels', '-c', 'conda-forge'];
  try {
    runCommand([conda, 'create', '--yes', '--quiet', '--prefix', prefix, ...channelArgs, packageSpec]);
  } catch (error) {
    rmSync(prefix, { recursive: true, force: true });
    throw error;
  }
}

/** Installs the missing `programs` with apt-get. It changes the system, so only `npm run servers` calls it. */
export function installFromApt(programs: Program[]): void {
  const names = findMissingPrograms(programs).flatMap((program) => PROGRAMS[program].apt ?? []);
  if (names.length === 0 || !findExecutable(['apt-get'])) return;
  const apt = [...(isRoot ? [] : ['sudo']), 'env', 'DEBIAN_FRONTEND=noninteractive', 'apt-get', '-qq'];
  runCommand([...apt, 'update']);
  runCommand([...apt, 'install', '--yes', '--no-install-recommends', ...names]);
}

/**
 * Root runs PostgreSQL as `nobody`, who cannot read a checkout under /root. In that case the prefix is a temporary
 * directory, and `directory` becomes a symbolic link to it.
 */
function createWorldReadablePrefix(directory: string): string {
  if (!isRoot || isWorldTraversable(dirname(directory))) return directory;
  const parent = mkdtempSync(join(tmpdir(), 'task-queue-programs-'));
  chmodSync(parent, 0o755);
  const prefix = join(parent, 'postgres');
  symlinkSync(prefix, directory);
  return prefix;
}

function isWorldTraversable(directory: string): boolean {
  return (
    (statSync(directory).mode & 0o001) !== 0 &&
    (directory === dirname(directory) || isWorldTraversable(dirname(directory)))
  );
}

function runCommand([command, ...args]: string[]): void {
  execFileSync(command!, args, { stdio: ['inherit', 2, 2] });
}
