import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

export type Program = 'postgres' | 'mongo' | 'redis' | 'pgbouncer' | 'chromium';

/** The programs that the test suite needs. Only the benchmark needs Redis. */
export const TEST_PROGRAMS: Program[] = ['postgres', 'mongo', 'pgbouncer', 'chromium'];

interface ProgramSource {
  /** Names of the executable, in order of preference. */
  executables: string[];
  /** The environment variable that overrides the search with the executable's path. */
  envVariable: string;
  /** Lists the directories to search if the executable is not on PATH. */
  listDirectories?: () => string[];
  apt?: string;
  conda?: string;
}

export const PROGRAMS: Record<Program, ProgramSource> = {
  postgres: {
    executables: ['postgres'],
    envVariable: 'POSTGRES_BIN',
    listDirectories: listPostgresDirectories,
    apt: 'postgresql',
    conda: 'postgresql',
  },
  mongo: { executables: ['mongod'], envVariable: 'MONGOD_BIN', conda: 'mongodb' },
  redis: { executables: ['redis-server'], envVariable: 'REDIS_BIN', apt: 'redis-server', conda: 'redis-server' },
  pgbouncer: {
    executables: ['pgbouncer'],
    envVariable: 'PGBOUNCER_BIN',
    listDirectories: () => ['/usr/sbin'],
    apt: 'pgbouncer',
  },
  chromium: {
    // The headless shell is preferred because it draws no browser window, which takes most of a full browser's CPU time.
    executables: ['chromium-headless-shell', 'chromium', 'chromium-browser', 'google-chrome'],
    envVariable: 'CHROMIUM_BIN',
    apt: 'chromium-headless-shell',
  },
};

/** Searches upwards for the root of the checkout, because this file also runs compiled or bundled at other depths. */
export function findProjectRoot(directory = dirname(fileURLToPath(import.meta.url))): string {
  if (existsSync(join(directory, 'tools/servers/programs.ts'))) return directory;
  if (directory === dirname(directory))
    throw new Error('Code that uses tools/servers must run from inside the checkout.');
  return findProjectRoot(dirname(directory));
}

/** Returns the git-ignored directory into which `program` is installed from conda-forge. */
export function getInstallDirectory(program: Program): string {
  return join(findProjectRoot(), '.servers', program);
}

export function findExecutable(
  names: string[],
  directories = process.env.PATH?.split(delimiter) ?? [],
): string | undefined {
  return names
    .flatMap((name) => directories.map((directory) => join(directory, name)))
    .find((path) => existsSync(path));
}

/** Returns the first of micromamba, mamba and conda that is installed. */
export function findConda(): string | undefined {
  return process.env.MAMBA_EXE || findExecutable(['micromamba', 'mamba', 'conda']);
}

/** Returns the path of the executable of `program`. If its environment variable is `none`, it counts as missing. */
export function findProgram(program: Program): string | undefined {
  const { executables, envVariable, listDirectories } = PROGRAMS[program];
  const configuredPath = process.env[envVariable];
  if (configuredPath === 'none') return undefined;
  if (configuredPath && !existsSync(configuredPath))
    throw new Error(`${envVariable} is ${configuredPath}, which does not exist.`);
  return (
    configuredPath ||
    findExecutable(executables) ||
    findExecutable(executables, [...(listDirectories?.() ?? []), join(getInstallDirectory(program), 'bin')])
  );
}

/** Like `findProgram`, but throws an error with installation instructions if `program` is missing. */
export function requireProgram(program: Program): string {
  const path = findProgram(program);
  if (path) return path;
  const { executables, envVariable } = PROGRAMS[program];
  throw new Error(
    `${executables[0]} was not found. Run "npm run servers -- ${program}", or set ${envVariable} to its path.`,
  );
}

function listPostgresDirectories(): string[] {
  const pgConfig = findExecutable(['pg_config']);
  const debianDirectory = '/usr/lib/postgresql';
  const versions = existsSync(debianDirectory)
    ? readdirSync(debianDirectory).toSorted((a, b) => Number(b) - Number(a))
    : [];
  const directories = versions.map((version) => join(debianDirectory, version, 'bin'));
  try {
    if (pgConfig) directories.unshift(execFileSync(pgConfig, ['--bindir'], { encoding: 'utf8', stdio: 'pipe' }).trim());
  } catch {
    // Debian's pg_config is a wrapper that fails without the development package.
  }
  return directories;
}
