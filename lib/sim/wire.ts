type Method = (...args: unknown[]) => Promise<unknown>;

/** Intercepts a call to a service, for example to delay or count it. Each call of `send` makes the real call once. */
export type Wire = (send: () => Promise<unknown>, method: string, args: readonly unknown[]) => Promise<unknown>;

/** Returns the same service, with every call passed through `wire`. */
export function wired<Service extends object>(service: Service, wire: Wire): Service {
  const methods = service as Record<string, Method>;
  // A proxy is slow, so it is only the prototype. It defines each method on the returned object when that is first
  // used.
  const maker = new Proxy(service, {
    get(_, name: string, front: object) {
      if (typeof methods[name] !== 'function') return methods[name];
      const value: Method = (...args) => wire(() => (methods[name] as Method)(...args), name, args);
      // The property must be configurable, or a second `wired` around this service could not replace it.
      Object.defineProperty(front, name, { value, configurable: true });
      return value;
    },
  });
  return Object.create(maker);
}
