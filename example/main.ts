import { existsSync, readFileSync } from 'node:fs';
import { parseEnv } from 'node:util';
import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';
import { chooseDatabase } from './database.js';
import { placeSampleOrders } from './demo.js';

// TextDecoder drops the byte order mark that some editors save, which would become part of the first variable name.
const dotEnv = existsSync('.env') ? parseEnv(new TextDecoder().decode(readFileSync('.env'))) : {};
const env: NodeJS.ProcessEnv = { ...dotEnv, ...process.env };

const database = await chooseDatabase(env);
const app = await NestFactory.create(AppModule.register(database.shop), { logger: ['warn'] });
app.enableShutdownHooks();
const port = env.PORT || '3000';
await app.listen(Number(port), '127.0.0.1').catch((error: NodeJS.ErrnoException) => {
  if (error.code !== 'EADDRINUSE' && error.code !== 'ERR_SOCKET_BAD_PORT') throw error;
  console.error(`Cannot listen on port ${port}. Set PORT to the number of a free one.`);
  process.exit(1);
});
app.useLogger(['log']);

const url = await app.getUrl();
const outcomes = await placeSampleOrders(app);
console.log(`
The shop is running on ${database.name}.

  ${outcomes.join('\n  ')}

The failed task rolled back, so its order is not confirmed. Retry it in the dashboard.

  Dashboard  ${url}/admin/tasks/ui
  Orders     ${url}/orders
  New order  curl ${url}/orders -d email=you@example.com -d item=mug
`);
