import {
  Catch,
  Controller,
  Get,
  Req,
  Res,
  SetMetadata,
  UseFilters,
  type ArgumentsHost,
  type ExceptionFilter,
  type OnModuleInit,
  type Type,
} from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { sendShell } from './shell.js';

/**
 * A browser navigation carries no bearer token, and Nest cannot exempt a route from global guards. The shell is static
 * and contains no data, so it is also served when a guard rejects the request. It then prompts for credentials.
 */
@Catch()
class ShellDespiteGuardsFilter implements ExceptionFilter {
  constructor(private readonly host: HttpAdapterHost) {}

  catch(_error: unknown, context: ArgumentsHost): void {
    const { httpAdapter } = this.host;
    const http = context.switchToHttp();
    // A guard may have redirected to the app's own sign-in page.
    if (!httpAdapter.isHeadersSent(http.getResponse())) sendShell(httpAdapter, http.getRequest(), http.getResponse());
  }
}

interface FastifyHooks {
  addHook(
    name: 'onRequest',
    hook: (request: { is404: boolean; method: string; url: string }, reply: unknown, next: () => void) => void,
  ): void;
}

/** Serves the dashboard at `<path>/ui`. It must be registered before `<path>/:id`, which also matches that path. */
export function createDashboardController(path: string): Type {
  @Controller(path)
  @UseFilters(ShellDespiteGuardsFilter)
  @SetMetadata('swagger/apiExcludeController', [true])
  class TaskDashboardController implements OnModuleInit {
    constructor(private readonly host: HttpAdapterHost) {}

    /** Writes the response directly, so that the app's interceptors cannot wrap it. */
    @Get('ui')
    getShell(@Req() request: unknown, @Res() response: unknown): void {
      sendShell(this.host.httpAdapter, request, response);
    }

    /**
     * Serves `ui/` through a hook on Fastify, where a second route would fail the boot if `ignoreTrailingSlash` is set.
     */
    onModuleInit(): void {
      const { httpAdapter } = this.host;
      if (httpAdapter?.getType() !== 'fastify') return;
      const trailingSlashPath = `/${path}/ui/`.replaceAll(/\/+/g, '/');
      httpAdapter.getInstance<FastifyHooks>().addHook('onRequest', (request, reply, next) => {
        const isShell =
          request.is404 && request.method === 'GET' && request.url.split('?')[0]?.endsWith(trailingSlashPath);
        if (isShell) sendShell(httpAdapter, request, reply);
        else next();
      });
    }
  }
  return TaskDashboardController;
}
