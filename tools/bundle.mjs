import { hash, randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readFile, rename, writeFile } from 'node:fs/promises';
import { dirname, join, relative, resolve } from 'node:path';
import { build } from 'esbuild';
import typescriptPackage from 'typescript/package.json' with { type: 'json' };
import config from '../tsconfig.json' with { type: 'json' };

const root = dirname(import.meta.dirname);
const tsconfig = join(root, 'tsconfig.json');

/** esbuild does not emit the decorator metadata that Nest needs for injection, so TypeScript compiles those files. */
const decoratorMetadataPlugin = {
  name: 'decorator-metadata',
  setup(bundler) {
    bundler.onLoad({ filter: /\.ts$/ }, async ({ path }) => {
      const source = await readFile(path, 'utf8');
      if (!/(^|[\s(])@[A-Z]/.test(source)) return undefined;
      return { contents: await transpileWithCache(path, source), loader: 'js' };
    });
  },
};

/** Loading TypeScript takes longer than all the rest of a bundle, so its output is cached on disk by content. */
async function transpileWithCache(fileName, source) {
  const options = {
    fileName,
    compilerOptions: {
      ...config.compilerOptions,
      module: 'preserve',
      moduleResolution: 'bundler',
      inlineSourceMap: true,
    },
  };
  const cacheKey = hash('sha256', JSON.stringify([typescriptPackage.version, options, source]));
  const cachePath = join(root, '.build/transpiled', `${cacheKey}.js`);
  if (!existsSync(cachePath)) {
    const { default: ts } = await import('typescript');
    await writeAtomically(cachePath, ts.transpileModule(source, options).outputText);
  }
  return readFile(cachePath, 'utf8');
}

/** The rename is atomic, so a concurrent process never reads a partially written file at `path`. */
async function writeAtomically(path, contents) {
  const temporaryPath = `${path}.${randomUUID()}`;
  await mkdir(dirname(path), { recursive: true });
  await writeFile(temporaryPath, contents);
  await rename(temporaryPath, path);
}

/**
 * Bundles a TypeScript entry with the current sources into one file under `.build/` that Node can run, and returns its
 * path. Packages are not bundled. Node's type stripping cannot replace this: it supports neither decorators nor
 * the `paths` of tsconfig.json.
 */
export async function bundle(entry) {
  const outfile = join(root, '.build/bundles', `${relative(root, resolve(entry)).replaceAll(/[\\/]/g, '-')}.mjs`);
  const { outputFiles } = await build({
    entryPoints: [resolve(entry)],
    outfile,
    tsconfig,
    bundle: true,
    write: false,
    packages: 'external',
    platform: 'node',
    format: 'esm',
    target: 'node26',
    keepNames: true,
    sourcemap: 'inline',
    sourcesContent: false,
    logLevel: 'silent',
    plugins: [decoratorMetadataPlugin],
  });
  await writeAtomically(outfile, outputFiles[0].contents);
  return outfile;
}
