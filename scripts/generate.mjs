// Writes the generated sources, which the build, the type check, the linter and the tests all need.
import { existsSync } from 'node:fs';

const dashboard = new URL('build-dashboard.mjs', import.meta.url);
if (existsSync(dashboard)) await import(dashboard.href);
