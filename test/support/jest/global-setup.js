import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { bundle } from '../../../tools/bundle.mjs';

export default async function setUpTestRun({ rootDir }) {
  // Child processes spend most of their start time compiling Nest and the database drivers.
  process.env.NODE_COMPILE_CACHE ??= join(rootDir, '.build/compile-cache');
  execFileSync(process.execPath, [join(rootDir, 'scripts/generate.mjs')], { stdio: 'inherit' });
  const bundlePath = await bundle(join(import.meta.dirname, 'shared-servers.ts'));
  const { provideSharedServers } = await import(pathToFileURL(bundlePath).href);
  globalThis.stopSharedServers = await provideSharedServers();
}
