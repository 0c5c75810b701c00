// How every SDK client reaches AWS: which proxy it uses, how it finds an address, and which connections it reuses.
import type { ClientRequest, Agent as HttpAgent } from 'node:http';
import https, { type AgentOptions } from 'node:https';
import type { Duplex } from 'node:stream';
import { SECOND } from '../core/timing.ts';
import { lookup } from './lookup.ts';

/**
 * An idle connection is kept through the pause between two policy calls or heartbeats, and closed well before AWS
 * closes it at a minute.
 */
const MAX_IDLE_MS = 30 * SECOND;
/** This is the SDK's own default. */
const MAX_CONNECTIONS = 50;

/** Node's agents have these methods, but its types leave them out. */
interface NodeAgent extends HttpAgent {
  addRequest(request: ClientRequest, options: object): void;
  createConnection(options: object, done: (error: Error | null, socket: Duplex) => void): Duplex;
  keepSocketAlive(socket: Duplex): boolean;
}
type AgentClass = new (options: AgentOptions & { readonly proxyEnv?: object }) => NodeAgent;

/** Extends one of Node's agents, so that it sends no request on a connection that has probably died. */
const dropsDeadConnections = (Agent: AgentClass): AgentClass =>
  class extends Agent {
    /**
     * When each connection became idle. This is wall-clock time, because timers do not run in a frozen Lambda and the
     * monotonic clock stops in hibernation.
     */
    readonly #idleSince = new WeakMap<Duplex, number>();
    /** The reused connections that have yet to answer, and when each was taken from the idle ones. */
    readonly #unanswered = new Map<Duplex, number>();

    /** Node leaves the connection to a proxy open when the proxy refuses a tunnel, so each retry would leak one. */
    override createConnection(options: object, done: (error: Error | null, socket: Duplex) => void): Duplex {
      return super.createConnection(options, (error, socket) => {
        if (error) socket?.destroy();
        done(error, socket);
      });
    }

    override keepSocketAlive(socket: Duplex): boolean {
      this.#idleSince.set(socket, Date.now());
      return super.keepSocketAlive(socket);
    }

    override reuseSocket(socket: Duplex, request: ClientRequest): void {
      this.#unanswered.set(socket, Date.now());
      request.once('response', () => this.#unanswered.delete(socket));
      super.reuseSocket(socket, request);
    }

    override addRequest(request: ClientRequest, options: object): void {
      this.#closeIdleSince(Date.now() - MAX_IDLE_MS);
      // If a reused connection died without an answer, those that were idle with it have probably died too. They are
      // closed here, or each retry would wait out its timeout on the next one.
      for (const [socket, reusedAt] of this.#unanswered) {
        if (!socket.destroyed) continue;
        this.#unanswered.delete(socket);
        this.#closeIdleSince(reusedAt);
      }
      super.addRequest(request, options);
    }

    #closeIdleSince(time: number): void {
      for (const sockets of Object.values(this.freeSockets)) {
        // The list starts with the longest idle. Node skips closed connections only at its start, so we close from
        // there.
        for (const socket of sockets ?? []) {
          if ((this.#idleSince.get(socket) ?? 0) > time) break;
          socket.destroy();
        }
      }
    }
  };

const TlsAgent = dropsDeadConnections(https.Agent as unknown as AgentClass);
// The base class is node:http's Agent. An ES import of that module would load `fetch` too, at every cold start.
const PlainAgent = dropsDeadConnections(Object.getPrototypeOf(https.Agent));

function createAgent(Agent: AgentClass, maxSockets: number): HttpAgent {
  // Node's global agent has this option only if Node was told to use the environment's proxy. In Node 22 its value is
  // a copy from start-up, which lacks the exception that a local fleet adds to NO_PROXY.
  const proxyEnv = Reflect.get(https.globalAgent.options, 'proxyEnv') ? process.env : undefined;
  // The timeout closes idle connections, and ends the wait for a proxy's tunnel. It does not end a request.
  const agent = new Agent({ keepAlive: true, maxSockets, timeout: MAX_IDLE_MS, lookup, proxyEnv });
  // Node has no public option for how the proxy's own name is looked up.
  for (const key of Object.getOwnPropertySymbols(agent)) {
    const toProxy = Reflect.get(agent, key)?.proxyConnectionOptions;
    if (toProxy) toProxy.lookup = lookup;
  }
  return agent;
}

interface Connections {
  readonly requestHandler: { readonly httpAgent: HttpAgent; readonly httpsAgent: HttpAgent };
  /** The SDK makes a client of its own to fetch an SSO profile's credentials, and gives it only these settings. */
  readonly clientConfig: Pick<Connections, 'requestHandler'>;
}

/** The settings that give one SDK client its connections. Every client is made with them. */
export function connections(maxSockets = MAX_CONNECTIONS): Connections {
  const requestHandler = {
    httpAgent: createAgent(PlainAgent, maxSockets),
    httpsAgent: createAgent(TlsAgent, maxSockets),
  };
  return { requestHandler, clientConfig: { requestHandler } };
}
