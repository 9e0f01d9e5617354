import { readFileSync } from 'node:fs';
import { parseEnv } from 'node:util';
import { isFile, assertReadableFile } from './arguments.js';
import { createUsageError } from './cli-error.js';

export type StoreKind = 'postgres' | 'mongodb';

export interface DatabaseOptions {
  url?: string;
  dotenv?: string;
  store?: StoreKind;
}

export interface DatabaseUrl {
  url: string;
  kind: StoreKind;
  /** The option or variable that set the URL. Messages show it instead of the URL, which contains a password. */
  source: string;
}

const URL_VARIABLES = ['DATABASE_URL', 'MONGODB_URL'];

function getStoreKind(url: string): StoreKind | undefined {
  if (/^postgres(?:ql)?:\/\//i.test(url)) return 'postgres';
  return /^mongodb(?:\+srv)?:\/\//.test(url) ? 'mongodb' : undefined;
}

function getUrls(variables: NodeJS.Dict<string>, sourceSuffix: string): Array<{ url: string; source: string }> {
  return URL_VARIABLES.map((name) => ({ url: variables[name]?.trim() ?? '', source: name + sourceSuffix })).filter(
    ({ url }) => url,
  );
}

function readUrlsFromFile(file: string): Array<{ url: string; source: string }> {
  assertReadableFile(file);
  return getUrls(parseEnv(new TextDecoder().decode(readFileSync(file))) as NodeJS.Dict<string>, ` in ${file}`);
}

/** Returns the URL from the first source that has one: `--url`, the `--dotenv` file, the environment, `.env`. */
export function findDatabaseUrl({ url, dotenv, store }: DatabaseOptions): DatabaseUrl {
  const matchesStore = (candidate: { url: string }): boolean => !store || getStoreKind(candidate.url) === store;
  let candidates = getUrls(process.env, '').filter(matchesStore);
  if (url !== undefined) candidates = [{ url: url.trim(), source: '--url' }];
  else if (dotenv !== undefined) candidates = readUrlsFromFile(dotenv).filter(matchesStore);
  else if (candidates.length === 0 && isFile('.env')) candidates = readUrlsFromFile('.env').filter(matchesStore);

  const validUrls = candidates.flatMap((candidate) => {
    const kind = getStoreKind(candidate.url);
    return kind ? { ...candidate, kind } : [];
  });
  const [first, second] = validUrls;
  if (first && second && first.url !== second.url) {
    const fix = first.kind === second.kind ? '--url' : '--store postgres or --store mongodb';
    throw createUsageError(`Both ${first.source} and ${second.source} are set. Choose with ${fix}.`);
  }
  if (first) return first;
  throw createUsageError(
    candidates[0]
      ? `${candidates[0].source} must start with postgres:// or mongodb://.`
      : `No ${store ? `${store} ` : ''}database is set. Set DATABASE_URL or MONGODB_URL, in the environment or in ${dotenv ?? '.env'}, or pass --url.`,
  );
}
