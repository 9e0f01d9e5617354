const { existsSync } = require('node:fs');
const path = require('node:path');

/** Resolves the import `./name.js` to `./name.ts` if that file exists, as TypeScript does. */
module.exports = (request, options) => {
  if (request.startsWith('.') && request.endsWith('.js')) {
    const source = path.resolve(options.basedir, request.replace(/\.js$/, '.ts'));
    if (existsSync(source)) return source;
  }
  return options.defaultResolver(request, options);
};
