import { readFileSync } from 'node:fs';
import { registerHooks } from 'node:module';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

export const REPOSITORY_DIRECTORY = join(import.meta.dirname, '../..');

/**
 * Resolves `nestjs-task-queue` to the build in `packageDirectory`, and that build's peer dependencies to this
 * repository's copies. Dependency injection requires the app and the package to share one copy of Nest and TypeORM.
 */
export function registerPackageResolution(packageDirectory: string): void {
  const manifestUrl = pathToFileURL(join(packageDirectory, 'package.json'));
  const buildUrl = new URL('dist/', manifestUrl).href;
  const { peerDependencies } = JSON.parse(readFileSync(manifestUrl, 'utf8'));

  registerHooks({
    resolve(specifier, context, nextResolve) {
      const packageName = specifier.split('/', specifier.startsWith('@') ? 2 : 1).join('/');
      // Node resolves a package's own name through its `exports` if the importer is inside that package.
      if (packageName === 'nestjs-task-queue') {
        return nextResolve(specifier, { ...context, parentURL: manifestUrl.href });
      }
      if (context.parentURL?.startsWith(buildUrl) && Object.hasOwn(peerDependencies, packageName)) {
        const repositoryUrl = pathToFileURL(join(REPOSITORY_DIRECTORY, 'package.json'));
        return nextResolve(specifier, { ...context, parentURL: repositoryUrl.href });
      }
      return nextResolve(specifier, context);
    },
  });
}
