import { randomUUID } from 'node:crypto';
import type { Db } from 'mongodb';
import { MONGO_SCHEMA_VERSIONS } from '../../../migrations/mongo/index.js';
import { assertSchemaVersion } from '../../core/schema-version.js';
import type { Installation } from './database.js';

/** Version 1 did not record `minVersion`. */
type InstallationDocument = Installation & { _id: string; minVersion?: number };

const INSTALLATION_FILTER = { _id: 'installation' };

/**
 * Applies the missing versions if `canMigrate` is true, and checks that this release may run on the schema. A schema
 * that is up to date is only read, so later boots need no right to create indexes.
 */
export async function migrate(db: Db, prefix: string, canMigrate: boolean): Promise<Installation> {
  const collection = db.collection<InstallationDocument>(`${prefix}_installation`);
  let installation = await collection.findOne(INSTALLATION_FILTER);
  for (const [index, { minVersion, steps }] of MONGO_SCHEMA_VERSIONS.entries()) {
    if (!canMigrate || index < (installation?.version ?? 0)) continue;
    for (const runStep of steps) await runStep(db, prefix);
    // $max keeps a slow instance from lowering what an instance of a newer release has recorded.
    installation = await collection.findOneAndUpdate(
      INSTALLATION_FILTER,
      {
        $max: { version: index + 1, minVersion },
        $setOnInsert: { id: randomUUID() },
        $currentDate: { stamp: { $type: 'timestamp' } },
      },
      { upsert: true, returnDocument: 'after' },
    );
  }
  const { version = 0, minVersion = version } = installation ?? {};
  assertSchemaVersion({ version, minVersion }, MONGO_SCHEMA_VERSIONS.length);
  return installation!;
}
