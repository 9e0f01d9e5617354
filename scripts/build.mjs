// Builds dist/esm and dist/cjs. A failed build keeps the previous dist/.
//
// Node itself always loads dist/esm, through the "module-sync" condition. dist/cjs exists for the jest of a Nest 11 app:
// jest has its own module loader, and jest 29 and 30 cannot require() an ES module in the setup that `nest new` generates.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, mkdtemp, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import './generate.mjs';

process.chdir(dirname(import.meta.dirname));

async function compileProject(project, outDir) {
  const args = ['node_modules/typescript/bin/tsc', '--project', project, '--outDir', outDir];
  const [code] = await once(spawn(process.execPath, args, { stdio: 'inherit' }), 'exit');
  return code === 0;
}

await mkdir('.build', { recursive: true });
const stagingDirectory = await mkdtemp('.build/dist-');
try {
  const dist = join(stagingDirectory, 'dist');
  const results = await Promise.all([
    compileProject('tsconfig.build.json', join(dist, 'esm')),
    compileProject('tsconfig.cjs.json', join(dist, 'cjs')),
  ]);
  if (results.every(Boolean)) {
    await writeFile(join(dist, 'cjs/package.json'), '{ "type": "commonjs" }\n');
    await rm('dist', { recursive: true, force: true });
    await rename(dist, 'dist');
  } else {
    process.exitCode = 1;
  }
} finally {
  await rm(stagingDirectory, { recursive: true, force: true });
}
