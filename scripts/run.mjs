// Usage: node scripts/run.mjs <entry.ts> [arguments]. Runs TypeScript that has decorators, which Node cannot strip.
import { pathToFileURL } from 'node:url';
import { bundle } from '../tools/bundle.mjs';

const path = await bundle(process.argv[2]);
process.argv.splice(1, 2, path);
process.setSourceMapsEnabled(true);
await import(pathToFileURL(path).href);
