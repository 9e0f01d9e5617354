import { ContextIdFactory, ModuleRef, type ModulesContainer } from '@nestjs/core';
import type { DiscoveredHandler } from '../handlers/handler.js';
import { getHandlerMetadata } from '../handlers/task-handler.decorator.js';

type Module = NonNullable<ReturnType<ModulesContainer['get']>>;
type Provider = NonNullable<ReturnType<Module['providers']['get']>>;
type Instance = Record<string | symbol, (...args: unknown[]) => unknown>;

/** Returns every `@TaskHandler` method of the app's providers and controllers. */
export function discoverHandlers(modules: ModulesContainer): DiscoveredHandler[] {
  const handlers: DiscoveredHandler[] = [];
  const visitedInstances = new Set<unknown>();
  for (const module of modules.values()) {
    for (const provider of [...module.providers.values(), ...module.controllers.values()] as Provider[]) {
      if (provider.isAlias || visitedInstances.has(provider.instance)) continue;
      if (provider.instance) visitedInstances.add(provider.instance);

      const prototype = getInstancePrototype(provider.instance) ?? getClassPrototype(provider);
      for (const { type, options, method } of getHandlerMetadata(prototype)) {
        const name = `${prototype!.constructor.name}.${String(method)} in ${module.name}`;
        handlers.push({ name, type, options, call: createInvoker(module, provider, method) });
      }
    }
  }
  return handlers;
}

/**
 * Reads the provider only when a task runs. An enqueue in a factory discovers the handlers while Nest is still creating
 * providers. Their instances are placeholders then, and Nest would cache a scope that it had computed too early.
 */
function createInvoker(module: Module, provider: Provider, method: string | symbol): DiscoveredHandler['call'] {
  let singleton: Instance | undefined;
  return (payload, context) => {
    if (!singleton && provider.isDependencyTreeStatic() && !provider.isTransient)
      singleton = provider.instance as Instance;
    if (singleton) return singleton[method]!(payload, context);
    return resolveScopedInstance(context, module, provider).then((instance) => instance[method]!(payload, context));
  };
}

function getInstancePrototype(instance: unknown): object | null {
  return typeof instance === 'object' && instance !== null ? (Object.getPrototypeOf(instance) as object | null) : null;
}

/** A scoped provider has no instance yet. A factory's class is known only if it is the token. */
function getClassPrototype({ inject, metatype, token }: Provider): object | null {
  const type = inject ? token : metatype;
  return typeof type === 'function' ? ((type.prototype as object | undefined) ?? null) : null;
}

/** Creates an instance for one attempt. Its `REQUEST` provider is the task's context. */
function resolveScopedInstance(context: unknown, module: Module, provider: Provider): Promise<Instance> {
  const moduleRef = module.getProviderByKey<ModuleRef>(ModuleRef).instance;
  const contextId = ContextIdFactory.create();
  moduleRef.registerRequestByContextId(context, contextId);
  return moduleRef.resolve(provider.token, contextId, { strict: true });
}
