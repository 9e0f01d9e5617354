import { describe, expect, it } from '@jest/globals';
import {
  Controller,
  Get,
  Injectable,
  Module,
  UnauthorizedException,
  ValidationPipe,
  type ExecutionContext,
} from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { TaskQueueAdminModule } from 'nestjs-task-queue/admin';
import { map } from 'rxjs';
import request from 'supertest';
import { describeWith, usePostgres } from '../support/index.ts';
import { throwError, startApp, type AppOptions } from './app.ts';

const READS = ['', '/1', '/info', '/stats', '/series', '/failures', '/workers', '/schedules'].map(
  (path) => `get ${path}`,
);
const WRITES = [
  '',
  '/1/retry',
  '/1/cancel',
  '/1/run',
  '/retry',
  '/cancel',
  '/run',
  '/delete',
  '/types/pause',
  '/types/resume',
  '/schedules/pause',
  '/schedules/resume',
  '/schedules/run',
]
  .map((path) => `post ${path}`)
  .concat('delete /1');

describe('TaskQueueAdminModule.register', () => {
  const guards = [{ canActivate: () => true }];
  it.each([
    [undefined, 'guards needs at least one guard'],
    [{ guards: [] }, 'guards needs at least one guard'],
    [{ guards: [undefined] }, 'guards[0] must be a guard'],
    [{ guards, readonly: true }, 'Did you mean "readOnly"?'],
    [{ guards, readOnly: 'false' }, 'readOnly must be true or false'],
    [{ guards, redact: ['card.number'] }, 'redact[0] must be one key'],
    [{ guards, trustedOrigins: ['*'] }, 'trustedOrigins[0] must be an origin'],
  ])('rejects %j', (options, message) => {
    expect(() => TaskQueueAdminModule.register(options as never)).toThrow(message);
  });
});

for (const Adapter of [ExpressAdapter, FastifyAdapter]) {
  describeWith('postgres', `the admin API on ${Adapter.name}`, () => {
    const database = usePostgres();

    async function startHttpApp(options: AppOptions = {}, base = '/admin/tasks') {
      const app = await startApp(database, {
        handlers: { fail: throwError, echo: (payload) => payload },
        adapter: new Adapter(),
        ...options,
      });
      const sendRequest = (route: string, body?: object) => {
        const [method, path] = route.split(' ') as ['get' | 'post' | 'delete', string];
        return request(app.origin)
          [method](base + path)
          .send(body);
      };
      const getStatusCodes = async (routes: string[], headers: Record<string, string> = {}) => [
        ...new Set(await Promise.all(routes.map(async (route) => (await sendRequest(route).set(headers)).status))),
      ];
      return { ...app, sendRequest, getStatusCodes };
    }

    it('finds a failed task by its ref, shows its error, and retries it', async () => {
      const { sendRequest, runDue } = await startHttpApp();
      const created = await sendRequest('post ', {
        type: 'fail',
        payload: 'bounced',
        ref: { table: 'order', id: 7 },
      }).expect(201);
      const { id } = created.body;
      await runDue();

      const list = await sendRequest('get ?refTable=order&refId=7&status=error&type=')
        .expect(200)
        .expect('Cache-Control', 'no-store');
      expect(list.body).toMatchObject({ tasks: [{ id, errorMessage: 'bounced' }], cursor: null });
      expect((await sendRequest('get ?status=error&status=pending')).body.tasks).toHaveLength(1);
      expect((await sendRequest(`get /${id}`)).body.attempts).toMatchObject([
        { error: 'bounced', startedAt: expect.stringMatching(/Z$/) },
      ]);
      expect((await sendRequest(`post /${id}/retry`).expect(200)).body).toMatchObject({ id, status: 'PENDING' });
      expect((await sendRequest(`post /${id}/retry`).expect(409)).body.code).toBe('WRONG_STATE');
      await sendRequest(`post /${id}/run`).expect(200);
      expect((await sendRequest(`post /${id}/cancel`).expect(200)).body.status).toBe('CANCELLED');
      await sendRequest(`delete /${id}`).expect(200, { id });
      expect((await sendRequest(`get /${id}`).expect(404)).body.code).toBe('TASK_NOT_FOUND');
    });

    it('serves the overview, bulk actions, types and schedules', async () => {
      const { sendRequest, enqueueTasks, runDue, tasks } = await startHttpApp();
      await enqueueTasks(3, () => ({ type: 'fail' })).then(runDue);
      const name = `a/b?${'x'.repeat(200)}`;
      await tasks.schedule(name, { type: 'echo', cron: '0 3 1 1 *' });

      expect((await sendRequest('get /info')).body).toMatchObject({ readOnly: false, store: 'postgres' });
      expect((await sendRequest('get /stats')).body.total.counts.error).toBe(3);
      expect((await sendRequest('get /series?window=1h')).body.points).toHaveLength(120);
      await sendRequest('get /workers').expect(200, { workers: [] });
      expect((await sendRequest('post /schedules/run', { name: 'nope' }).expect(404)).body.code).toBe(
        'SCHEDULE_NOT_FOUND',
      );
      const { filter } = (await sendRequest('get /failures')).body.groups[0];
      expect((await sendRequest('get ').query(filter)).body.tasks).toHaveLength(3);
      for (const [action, body, count] of [
        ['retry', filter, 3],
        ['run', { type: 'fail' }, 0],
        ['cancel', { type: 'fail' }, 3],
        ['delete', { type: 'fail' }, 3],
      ]) {
        await sendRequest(`post /${action}`, body).expect(200, { count, skipped: 0, refusals: [] });
      }
      await sendRequest('post /types/pause', { type: name }).expect(200, { type: name, paused: true });
      await sendRequest('post /types/resume', { type: name }).expect(200, { type: name, paused: false });
      expect((await sendRequest('post /schedules/pause', { name })).body.paused).toBe(true);
      expect((await sendRequest('get /schedules')).body.schedules).toMatchObject([{ name, paused: true }]);
      expect((await sendRequest('post /schedules/resume', { name })).body.paused).toBe(false);
      expect((await sendRequest('post /schedules/run', { name }).expect(200)).body.created).toBe(true);
    });

    it.each([
      ['no pipe', undefined],
      [
        'a whitelisting pipe',
        { whitelist: true, transform: true, transformOptions: { enableImplicitConversion: true } },
      ],
      ['a strict pipe', { whitelist: true, forbidNonWhitelisted: true, validateCustomDecorators: true }],
    ])('responds to invalid input with 400 and the field, under %s', async (_, pipe) => {
      const { sendRequest, enqueueTask, admin } = await startHttpApp({
        configure: (app) => pipe && app.useGlobalPipes(new ValidationPipe(pipe)),
      });
      const id = await enqueueTask('echo');
      const invalidRequests: Array<[string, object | undefined, string]> = [
        ['get ?status=failed', undefined, 'status'],
        ['get ?limit=0', undefined, 'limit'],
        ['get ?stauts=error', undefined, 'stauts'],
        ['get ?type=a&type=b', undefined, 'type'],
        ['get ?type=%00', undefined, 'type'],
        ['get ?from=2030-01-13', undefined, 'from'],
        ['get ?from=2030-01-13T00:00Z&to=2030-01-12T00:00Z', undefined, 'to'],
        ['post /cancel', undefined, 'filter'],
        ['post /cancel', {}, 'filter'],
        ['post /cancel', [], 'body'],
        ['post /cancel', { status: 'pending', tpye: 'other' }, 'tpye'],
        ['post /cancel?type=other', { status: 'pending' }, 'type'],
        ['post /cancel', { status: 'pending', constructor: null }, 'constructor'],
        ['post /types/pause', {}, 'type'],
        ['post ', { type: 'echo', delay: 'soon' }, 'delay'],
        ['post ', { type: 'echo', manager: {} }, 'manager'],
      ];
      for (const [route, body, field] of invalidRequests) {
        const response = await sendRequest(route, body);
        expect([route, response.status, response.body]).toMatchObject([
          route,
          400,
          { field, message: expect.stringContaining(field) },
        ]);
      }
      expect((await admin.get(id)).status).toBe('PENDING');

      const payload = { list: [1, null], nested: { $set: 'x' } };
      expect((await admin.get((await sendRequest('post ', { type: 'echo', payload })).body.id)).payload).toEqual(
        payload,
      );
      expect((await sendRequest('get ?limit=1')).body.tasks).toHaveLength(1);
    });

    it("puts every data route behind the app's global guard and its own", async () => {
      @Injectable()
      class Roles {
        admin = 'root';
      }
      @Module({ providers: [Roles], exports: [Roles] })
      class RolesModule {}
      @Injectable()
      class AdminGuard {
        constructor(private readonly roles: Roles) {}
        canActivate = (context: ExecutionContext) => context.switchToHttp().getRequest().user === this.roles.admin;
      }
      const authenticationGuard = {
        canActivate(context: ExecutionContext) {
          const incoming = context.switchToHttp().getRequest();
          if (!(incoming.user = incoming.headers.authorization)) throw new UnauthorizedException();
          return true;
        },
      };
      const { sendRequest, getStatusCodes, execution } = await startHttpApp({
        providers: [{ provide: APP_GUARD, useValue: authenticationGuard }],
        admin: { guards: [AdminGuard], imports: [RolesModule] },
      });
      const audit: unknown[] = [];
      execution.on('admin', (event) => audit.push(event));

      expect(await getStatusCodes([...READS, ...WRITES])).toEqual([401]);
      expect(await getStatusCodes([...READS, ...WRITES], { authorization: 'guest' })).toEqual([403]);
      await sendRequest('get /ui').expect(200).expect('Content-Type', /html/);

      const sendAsRoot = (route: string, body?: object) => sendRequest(route, body).set('Authorization', 'root');
      const { id } = (await sendAsRoot('post ', { type: 'echo', payload: 'secret' })).body;
      await sendAsRoot(`post /${id}/cancel`);
      await sendAsRoot(`post /${id}/cancel`).expect(409);
      await sendAsRoot('post /retry', { status: 'cancelled' });
      await sendAsRoot('post /types/pause', { type: 'echo' });
      expect(audit).toEqual([
        { action: 'enqueue', target: { id }, count: 1, user: 'root' },
        { action: 'cancel', target: { id }, count: 1, user: 'root' },
        { action: 'retry', target: { filter: { status: ['CANCELLED'] } }, count: 1, user: 'root' },
        { action: 'pause', target: { type: 'echo' }, count: 1, user: 'root' },
      ]);
    });

    it('rejects cross-origin writes', async () => {
      const { sendRequest, getStatusCodes, origin } = await startHttpApp({
        admin: { trustedOrigins: ['https://Ops.example.com/'] },
      });
      const crossOriginHeaders: Array<Record<string, string>> = [
        { origin: 'https://evil.example' },
        { origin: 'null' },
        { origin: 'http://127.0.0.1:1' },
        { origin: 'https://evil.example', 'x-forwarded-host': 'evil.example' },
        { 'sec-fetch-site': 'cross-site' },
        { 'sec-fetch-site': 'same-site', origin },
      ];
      for (const headers of crossOriginHeaders) expect(await getStatusCodes(WRITES, headers)).toEqual([403]);

      const allowedHeaders: Array<Record<string, string>> = [
        {},
        { origin },
        { 'sec-fetch-site': 'same-origin', origin: 'https://behind-a-proxy.example' },
        { 'sec-fetch-site': 'same-site', origin: 'https://ops.example.com' },
      ];
      for (const headers of allowedHeaders)
        await sendRequest('post /types/pause', { type: 'a' }).set(headers).expect(200);
    });

    it('rejects every write when read-only, beside a registration that allows them', async () => {
      const operators = TaskQueueAdminModule.register({ guards: [{ canActivate: () => true }], path: 'ops' });
      const { sendRequest, getStatusCodes, enqueueTask, origin } = await startHttpApp({
        admin: { readOnly: true },
        imports: [operators],
      });
      await enqueueTask('echo');
      expect(await getStatusCodes(READS)).toEqual([200]);
      expect(await getStatusCodes(WRITES)).toEqual([403]);
      expect((await sendRequest('get /info')).body.readOnly).toBe(true);
      await request(origin).post('/ops/1/cancel').expect(200);
    });

    it.each([
      [['PASSWORD'], { user: 'ada', deep: [{ Password: '[redacted]' }] }],
      [true, '[redacted]'],
      [({ user }: any, { type }: any) => ({ user, type }), { user: 'ada', type: 'echo' }],
    ])('redacts with %p', async (redact, expected) => {
      const { sendRequest, enqueueTask, runDue } = await startHttpApp({ admin: { redact } });
      const id = await enqueueTask('echo', { user: 'ada', deep: [{ Password: 'hunter2' }] });
      expect((await sendRequest(`post /${id}/run`)).body.payload).toEqual(expected);
      await runDue();
      const { payload, result, progress } = (await sendRequest(`get /${id}`)).body;
      expect([payload, result, progress]).toEqual([expected, expected, null]);
      expect((await sendRequest('get ')).text).not.toContain('hunter2');
    });

    it('keeps its response bodies under a prefix, a path and an interceptor that wraps responses', async () => {
      @Controller('own')
      class OwnController {
        @Get()
        get() {
          return 1;
        }
      }
      const { sendRequest, origin } = await startHttpApp(
        {
          admin: { path: '/ops/queue/' },
          controllers: [OwnController],
          configure(app) {
            app.setGlobalPrefix('api');
            app.useGlobalInterceptors({ intercept: (_, next) => next.handle().pipe(map((data) => ({ data }))) });
          },
        },
        '/api/ops/queue',
      );
      await request(origin).get('/api/own').expect({ data: 1 });
      expect((await sendRequest('get ')).body).toEqual({ tasks: [], cursor: null });
      await sendRequest('get /1').expect(404);
    });

    it('appears in Swagger, with exactly the routes that the guard tests cover', async () => {
      const { app } = await startHttpApp();
      const { paths } = SwaggerModule.createDocument(app, new DocumentBuilder().build()) as any;
      const routes = Object.entries(paths).flatMap(([path, methods]) =>
        Object.keys(methods as object).map(
          (method) => `${method} ${path.replace('/admin/tasks', '').replace('{id}', '1')}`,
        ),
      );
      expect(routes.sort()).toEqual([...READS, ...WRITES].sort());
      expect(paths['/admin/tasks'].get).toMatchObject({ summary: 'List tasks', tags: ['Task queue'] });
      expect(paths['/admin/tasks'].get.parameters).toContainEqual(
        expect.objectContaining({
          name: 'limit',
          in: 'query',
          required: false,
          schema: expect.objectContaining({ type: 'integer' }),
        }),
      );
      expect(paths['/admin/tasks'].post.requestBody.content['application/json'].schema).toMatchObject({
        type: 'object',
        required: ['type'],
        properties: { uniqueKey: { type: 'string' } },
      });
    });
  });
}
