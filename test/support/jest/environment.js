import vm from 'node:vm';
import { TestEnvironment } from 'jest-environment-node';

/** Jest's Node environment with a faster global object. It also runs the cleanups that `afterFile` registers. */
export default class Environment extends TestEnvironment {
  constructor(config, context) {
    // Jest's context intercepts every read of a global such as `Object` or `Promise`, which also keeps V8 from
    // optimizing the code that reads it. Jest has no option for DONT_CONTEXTIFY, which creates an ordinary global object.
    const { createContext } = vm;
    vm.createContext = () => createContext(vm.constants.DONT_CONTEXTIFY);
    try {
      super(config, context);
    } finally {
      vm.createContext = createContext;
    }
    this.global.fileCleanups = [];
  }

  async handleTestEvent({ name }) {
    if (name !== 'run_finish') return;
    for (const cleanup of this.global.fileCleanups.toReversed()) await cleanup();
  }
}
