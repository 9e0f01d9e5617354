import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { build, type Plugin } from 'esbuild';
import { POSTGRES_SCHEMA_VERSION } from 'nestjs-task-queue/migrations';
import { findProjectRoot } from '../../tools/servers/programs.ts';

/**
 * `current` is the source in this checkout. `next` is the same source with one more schema version, on which `current`
 * may run. `breaking` is like `next`, but its minimum version excludes `current`.
 */
export type Release = '0.1.0' | 'current' | 'next' | 'breaking';

/** Both stores have the same version numbers. */
export const CURRENT_VERSION = POSTGRES_SCHEMA_VERSION;
export const NEXT_VERSION = CURRENT_VERSION + 1;

const FIRST_RELEASE_COMMIT = '75d2d0e';
const root = findProjectRoot();
const outputDirectory = join(root, '.build/releases');
const bundlePaths = new Map<string, Promise<string>>();

/** Bundles `entry`, a path from the project root, with `nestjs-task-queue` resolved to `release`. Returns the bundle's path. */
export function bundleRelease(release: Release, entry: string): Promise<string> {
  const outfile = join(outputDirectory, `${release}-${entry.replaceAll('/', '-')}.mjs`);
  return bundlePaths.getOrInsertComputed(outfile, async () => {
    const sourceDirectory = release === '0.1.0' ? extractCommit(FIRST_RELEASE_COMMIT) : root;
    const minVersion = { next: CURRENT_VERSION, breaking: NEXT_VERSION }[release];
    // The rename is atomic, so another test file never starts a partially written bundle.
    const temporaryPath = `${outfile}.${randomUUID()}`;
    await build({
      entryPoints: [join(root, entry)],
      outfile: temporaryPath,
      tsconfig: join(sourceDirectory, 'tsconfig.json'),
      bundle: true,
      packages: 'external',
      platform: 'node',
      format: 'esm',
      target: 'node26',
      keepNames: true,
      logLevel: 'silent',
      plugins: [emptyDashboardPlugin, ...(minVersion ? [createNextVersionPlugin(minVersion)] : [])],
    });
    renameSync(temporaryPath, outfile);
    return outfile;
  });
}

/** Returns a directory with the sources of `commit`, which is kept for later runs. */
function extractCommit(commit: string): string {
  const directory = join(outputDirectory, commit);
  if (existsSync(directory)) return directory;
  let archive: Buffer;
  try {
    const args = ['archive', commit, 'src', 'migrations', 'tsconfig.json'];
    archive = execFileSync('git', args, { cwd: root, stdio: 'pipe', maxBuffer: Infinity });
  } catch (cause) {
    throw new Error(
      `The upgrade tests build release 0.1.0 from commit ${commit}, which git cannot read. They need a clone with full history: run "git fetch --unshallow".`,
      { cause },
    );
  }
  const temporaryDirectory = `${directory}.${randomUUID()}`;
  mkdirSync(temporaryDirectory, { recursive: true });
  execFileSync('tar', ['-x', '-C', temporaryDirectory], { input: archive });
  try {
    renameSync(temporaryDirectory, directory);
  } catch (error) {
    // Another test file may have extracted the commit at the same time.
    if (!existsSync(directory)) throw error;
    rmSync(temporaryDirectory, { recursive: true });
  }
  return directory;
}

/** The dashboard's assets are generated, so no commit contains them. */
const emptyDashboardPlugin: Plugin = {
  name: 'empty-dashboard',
  setup(bundler) {
    bundler.onResolve({ filter: /assets\.generated/ }, ({ path }) => ({ path, namespace: 'dashboard' }));
    bundler.onLoad({ filter: /./, namespace: 'dashboard' }, () => ({
      contents: `export const PAGE = ''; export const ASSETS = new Map();`,
    }));
  },
};

/** The first step fails if it is applied twice, so it detects a migration that restarts instead of resuming. */
const NEXT_POSTGRES_STEPS = `[
  (schema) => 'ALTER TABLE ' + schema + '.task ADD COLUMN next_column text;',
  { index: 'history_next', table: 'history', definition: '(created_at)' },
]`;

const NEXT_MONGO_STEPS = `[(db, prefix) => db.collection(prefix + '_tasks').createIndex({ createdAt: 1 }, { name: 'next' })]`;

/** Makes the edits that a release with a new schema version needs: one more list entry, and a new function suffix. */
function createNextVersionPlugin(minVersion: number): Plugin {
  return {
    name: 'next-version',
    setup(bundler) {
      bundler.onLoad({ filter: /migrations.(postgres|mongo).index\.ts$/ }, ({ path }) => {
        const steps = path.endsWith(join('mongo', 'index.ts')) ? NEXT_MONGO_STEPS : NEXT_POSTGRES_STEPS;
        const source = readFileSync(path, 'utf8');
        const contents = source.replace(/^\];$/m, `{ minVersion: ${minVersion}, steps: ${steps} }];`);
        if (contents === source) throw new Error(`${path} has no line "];" that ends its list of versions.`);
        return { contents, loader: 'ts' };
      });
      bundler.onLoad({ filter: /src.stores.postgres.*\.ts$/ }, ({ path }) => ({
        contents: readFileSync(path, 'utf8').replace(`'v${CURRENT_VERSION}'`, `'v${NEXT_VERSION}'`),
        loader: 'ts',
      }));
    },
  };
}
