// The suites are in one test file so that they share a browser, an app and the loaded modules.
import { describe } from '@jest/globals';
import { describeWith, usePostgres } from '../support/index.ts';
import { useApps } from './app.ts';
import { useBrowser } from './browser.ts';
import { defineRefreshTests } from './refresh.suite.ts';
import { defineScreenTests } from './screens.suite.ts';
import { defineServingTests } from './serving.suite.ts';

describeWith(['postgres', 'chromium'], 'the dashboard', () => {
  const apps = useApps(usePostgres());
  const openPage = useBrowser();

  describe('screens', () => {
    defineScreenTests(apps, openPage);
  });
  describe('live refresh', () => {
    defineRefreshTests(apps, openPage);
  });
  describe('serving', () => {
    defineServingTests(apps, openPage);
  });
});
