import { afterEach, beforeAll, beforeEach, expect } from '@jest/globals';
import { chromium, type Browser, type BrowserContext, type BrowserContextOptions, type Page } from 'playwright-core';
import { requireProgram } from '../../tools/servers/programs.ts';
import { afterFile } from '../support/index.ts';

/**
 * Returns a function that opens a page. A test fails if a page throws, violates the CSP or requests another origin.
 * Pages without `options` share one browser context, because each context starts several processes.
 */
export function useBrowser() {
  let browser: Browser;
  let sharedContext: BrowserContext;
  let violations: string[];
  const openedTargets: Array<Page | BrowserContext> = [];

  async function createContext(options?: BrowserContextOptions) {
    const context = await browser.newContext({ viewport: { width: 1360, height: 900 }, ...options });
    context.setDefaultTimeout(20_000);
    await context.clock.install();
    await context.exposeFunction('reportViolation', (text: string) => violations.push(text));
    await context.addInitScript(
      `addEventListener('securitypolicyviolation', (event) => reportViolation('CSP: ' + event.violatedDirective))`,
    );
    return context;
  }

  beforeAll(async () => {
    browser = await chromium.launch({ executablePath: requireProgram('chromium') });
    afterFile(() => browser.close());
    sharedContext = await createContext();
    // Chromium closes a context's window with its last page. This blank page keeps the window open between tests.
    await sharedContext.newPage();
  });
  beforeEach(() => void (violations = []));
  afterEach(async () => {
    await Promise.all(openedTargets.splice(0).map((target) => target.close()));
    await sharedContext.clearCookies();
    expect(violations).toEqual([]);
  });

  return async (url: string, options?: BrowserContextOptions, prepare?: (page: Page) => Promise<unknown>) => {
    const context = options ? await createContext(options) : sharedContext;
    const page = await context.newPage();
    openedTargets.push(options ? context : page);
    page.on('pageerror', (error) => violations.push(error.message));
    page.on('dialog', (dialog) => violations.push(`dialog: ${dialog.message()}`));
    page.on('request', (request) => {
      if (new URL(request.url()).origin !== new URL(url).origin) violations.push(`request: ${request.url()}`);
    });
    await prepare?.(page);
    await page.goto(url);
    return page;
  };
}

export type OpenPage = ReturnType<typeof useBrowser>;

/**
 * Advances the page's clock so that its next poll starts now. The clock also runs in real time, so a poll that is
 * scheduled after this call still happens.
 */
export const skipPollInterval = (page: Page) => page.clock.fastForward(5_000);

export const getButton = (page: Pick<Page, 'getByRole'>, name: string) =>
  page.getByRole('button', { name, exact: true });

/** Clicks a button, then the button with the same name in the confirmation dialog. */
export async function clickAndConfirm(
  page: Page,
  name: string,
  container: Pick<Page, 'getByRole'> = page,
): Promise<void> {
  await getButton(container, name).click();
  await getButton(page.getByRole('dialog'), name).click();
}

export const waitForToast = (page: Page, text: string | RegExp) => page.getByRole('status').getByText(text).waitFor();
