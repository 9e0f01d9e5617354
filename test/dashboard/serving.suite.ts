import { once } from 'node:events';
import { createServer, request as forward } from 'node:http';
import type { AddressInfo } from 'node:net';
import { expect, it } from '@jest/globals';
import { UnauthorizedException, VersioningType, type NestInterceptor } from '@nestjs/common';
import { APP_GUARD, APP_INTERCEPTOR } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import type { Page } from 'playwright-core';
import { map } from 'rxjs';
import { afterFile } from '../support/index.ts';
import { createGuard, globalBearerGuard, type App, type AppOptions, type Apps } from './app.ts';
import { getButton, skipPollInterval, waitForToast, type OpenPage } from './browser.ts';

const BASIC_HEADER = `Basic ${Buffer.from('ops:pässword').toString('base64')}`;

const wrappingInterceptor: NestInterceptor = { intercept: (_, next) => next.handle().pipe(map((data) => ({ data }))) };

export function defineServingTests(apps: Apps, openPage: OpenPage) {
  let app: App;

  async function startWithFailure(options: AppOptions) {
    app = await apps.startDedicated(options);
    const id = await app.failMail(7);
    app.repairMail();
    return id;
  }

  /** Retries a task in the page, which verifies that both reads and writes are authorized. */
  async function expectRetryToSucceed(page: Page, id: string) {
    await page.getByRole('link', { name: 'Tasks', exact: true }).click();
    await getButton(page, 'Retry').click();
    await getButton(page, 'Retry task').click();
    await waitForToast(page, `Requeued task ${id}.`);
    expect((await app.tasks.waitFor(id)).status).toBe('COMPLETED');
  }

  async function signIn(page: Page, token: string) {
    await page.getByLabel('Bearer token').fill(token);
    await page.keyboard.press('Enter');
  }

  it.each([
    ['Express', () => new ExpressAdapter()],
    ['Fastify', () => new FastifyAdapter({ routerOptions: { ignoreTrailingSlash: false } })],
    [
      'Fastify that ignores trailing slashes',
      () => new FastifyAdapter({ routerOptions: { ignoreTrailingSlash: true } }),
    ],
  ])('works on %s under a global guard, prefix, version and wrapping interceptor', async (_, createAdapter) => {
    app = await apps.startDedicated({
      adapter: createAdapter(),
      path: 'ops/queue',
      providers: [globalBearerGuard, { provide: APP_INTERCEPTOR, useValue: wrappingInterceptor }],
      configure: (nestApp) =>
        nestApp.setGlobalPrefix('api').enableVersioning({ type: VersioningType.URI, defaultVersion: '2' }),
    });
    const ids = [await app.failMail(1), await app.failMail(2)];
    app.repairMail();
    for (const uiPath of ['ui', 'ui/']) {
      const id = ids.pop()!;
      const page = await openPage(`${app.origin}/api/v2/ops/queue/${uiPath}#/tasks/${id}`);
      await signIn(page, 's3cret');
      await getButton(page, 'Retry').click();
      await waitForToast(page, `Requeued task ${id}.`);
      await app.tasks.waitFor(id);
      await skipPollInterval(page);
      await page.getByText('deliveredTo').waitFor();
      await page.getByRole('link', { name: 'Tasks', exact: true }).click();
      await page.getByText('2 tasks').waitFor();
    }
    expect((await fetch(`${app.origin}/api/v2/ops/queue/ui/other`)).status).toBe(404);
  });

  it('works behind a proxy that rewrites the path', async () => {
    const id = await startWithFailure({});
    const proxy = createServer((request, response) => {
      if (!request.url!.startsWith('/tools/jobs')) return void response.writeHead(404).end();
      const target = app.origin + request.url!.replace('/tools/jobs', '/admin/tasks');
      const upstream = forward(target, { method: request.method, headers: request.headers }, (upstreamResponse) =>
        upstreamResponse.pipe(response.writeHead(upstreamResponse.statusCode!, upstreamResponse.headers)),
      );
      request.pipe(upstream.on('error', () => response.destroy()));
    });
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    afterFile(() => proxy.close());
    await expectRetryToSucceed(
      await openPage(`http://127.0.0.1:${(proxy.address() as AddressInfo).port}/tools/jobs/ui`),
      id,
    );
  });

  it('serves the page but no data to an unauthenticated client', async () => {
    await startWithFailure({ providers: [globalBearerGuard] });
    const shell = await fetch(app.ui);
    const page = await shell.text();
    expect(shell.headers.get('content-security-policy')).toMatch(
      /^default-src 'none'; script-src 'self'; style-src 'self';/,
    );
    expect(page).not.toContain('buyer7');
    const script = await (await fetch(app.ui + /src="(.+?)"/.exec(page)![1])).text();
    expect(script).toMatch(/\/\*! preact\s+The MIT License/);
    expect(script).toMatch(/\/\*! uplot\s+The MIT License/);
    expect((await fetch(`${app.ui}?asset=constructor`)).status).toBe(404);
    expect((await fetch(`${app.origin}/admin/tasks`)).status).toBe(401);
  });

  it('asks for a token, rejects a wrong one, keeps the link and the token over a reload, and signs out', async () => {
    const id = await startWithFailure({ providers: [globalBearerGuard] });
    const page = await openPage(`${app.ui}#/tasks/${id}`);
    await signIn(page, 'wrong');
    await page.getByRole('alert').getByText('Bad token').waitFor();
    await signIn(page, 'sécret');
    await page.getByRole('alert').getByText('ASCII').waitFor();
    await signIn(page, ' Authorization: bearer s3cret ');
    await page.getByText('Why it failed').waitFor();
    await page.reload();
    await getButton(page, 'Sign out').click();
    await page.getByLabel('Bearer token').waitFor();
    expect(await page.evaluate('sessionStorage.length + localStorage.length')).toBe(0);
  });

  it('asks again when the token expires', async () => {
    let token = 'first';
    const id = await startWithFailure({
      guards: [createGuard(({ headers }) => headers.authorization === `Bearer ${token}`)],
    });
    const page = await openPage(app.ui);
    await signIn(page, 'first');
    await page.getByText('Top failures').waitFor();
    token = 'second';
    await page.keyboard.press('r');
    await page.getByText('no longer accepts').waitFor();
    await signIn(page, 'second');
    await expectRetryToSucceed(page, id);
  });

  it('uses a session cookie', async () => {
    const id = await startWithFailure({ guards: [createGuard(({ headers }) => headers.cookie === 'session=abc')] });
    const page = await openPage(app.ui);
    await page.getByText('session cookie').waitFor();
    await page.context().addCookies([{ name: 'session', value: 'abc', url: app.origin, httpOnly: true }]);
    await page.reload();
    await expectRetryToSucceed(page, id);
  });

  it("lets a global guard redirect to the app's sign-in page", async () => {
    const useValue = createGuard((_, response) => (response.redirect('/login'), false));
    app = await apps.startDedicated({ providers: [{ provide: APP_GUARD, useValue }] });
    expect((await fetch(app.ui, { redirect: 'manual' })).headers.get('location')).toBe('/login');
  });

  it("uses the browser's response to a Basic challenge", async () => {
    const useValue = createGuard(({ headers }, response) => {
      if (headers.authorization === BASIC_HEADER) return true;
      response.setHeader('WWW-Authenticate', 'Basic realm="ops"');
      throw new UnauthorizedException();
    });
    const id = await startWithFailure({ providers: [{ provide: APP_GUARD, useValue }] });
    await expectRetryToSucceed(
      await openPage(app.ui, { httpCredentials: { username: 'ops', password: 'pässword' } }),
      id,
    );
  });

  it('asks for a name and password under a Basic guard that sends no challenge', async () => {
    const id = await startWithFailure({
      guards: [createGuard(({ headers }) => headers.authorization === BASIC_HEADER)],
    });
    const page = await openPage(app.ui);
    await getButton(page, 'Use a name and password').click();
    await page.getByLabel('User name').fill('ops');
    await page.getByLabel('Password').fill('pässword');
    await getButton(page, 'Sign in').click();
    await expectRetryToSucceed(page, id);
  });

  it('stays signed in when a guard rejects only the write', async () => {
    const id = await startWithFailure({ guards: [createGuard(({ method }) => method === 'GET')] });
    const page = await openPage(`${app.ui}#/tasks/${id}`);
    await getButton(page, 'Retry').click();
    await waitForToast(page, 'Forbidden');
    expect(await page.getByText('Why it failed').isVisible()).toBe(true);
  });
}
