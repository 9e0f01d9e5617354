// Usage: node scripts/bundle.mjs <entry.ts>. Prints the path of the bundle.
import { bundle } from '../tools/bundle.mjs';

console.log(await bundle(process.argv[2]));
