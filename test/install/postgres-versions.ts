// Running this file installs the versions. That is a separate step, because the check files run in parallel.
import { existsSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { createCondaEnvironment } from '../../tools/servers/install.ts';

/** The oldest and the newest supported major version. */
export const POSTGRES_VERSIONS = [14, 18];

/** The directory is outside the checkout, which the user that PostgreSQL runs as may be unable to read. */
export function getPostgresBinDirectory(version: number): string {
  return join(tmpdir(), `task-queue-postgresql-${version}`, 'bin');
}

if (import.meta.main) {
  for (const version of POSTGRES_VERSIONS) {
    const binDirectory = getPostgresBinDirectory(version);
    if (!existsSync(join(binDirectory, 'postgres')))
      createCondaEnvironment(dirname(binDirectory), `postgresql=${version}`);
  }
}
