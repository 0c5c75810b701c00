// What lets a function in a container of `sam local invoke` reach the local DynamoDB, which listens on loopback.
// Docker Desktop passes a special host name on to loopback. Docker Engine has no such route, so we add one.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, BlockList, connect, createServer, type Socket } from 'node:net';
import { pipeline } from 'node:stream';
import { promisify } from 'node:util';
import * as v from 'valibot';
import { messageOf, SettingError } from '../core/errors.ts';
import { envName } from '../core/spelling.ts';
import { LOCAL_TABLE } from './environment.ts';

/** Docker Desktop's name for this machine. */
const DESKTOP_HOST = 'host.docker.internal';
const DEFAULT_BRIDGE = 'docker0';

/** The function's variables that point it at the local table. */
export const TABLE_VARIABLES = { table: envName('table'), endpoint: 'AWS_ENDPOINT_URL_DYNAMODB' } as const;

/** A Docker network of containers on one machine. */
export interface Bridge {
  /** The engine's own address on it. */
  readonly address: string;
  /** The containers' addresses, such as 172.17.0.0/16. */
  readonly subnet: string;
}

const networksSchema = v.pipe(
  v.string(),
  v.parseJson(),
  v.array(
    v.object({
      Options: v.nullish(v.record(v.string(), v.string()), {}),
      IPAM: v.object({
        Config: v.nullish(v.array(v.object({ Subnet: v.string(), Gateway: v.optional(v.string()) })), []),
      }),
    }),
  ),
);

/** Some engines leave out a gateway that they chose themselves, which is the subnet's first address. */
const firstAddress = (subnet: string): string =>
  subnet.replace(/(\d+)\/\d+$/, (_all, last) => String(Number(last) + 1));

/**
 * @param inspected the output of `docker network inspect`
 * @param address by default, that of the bridge on which SAM's containers run
 */
export function chooseBridge(inspected: string, address?: string): Bridge {
  const bridges = v.parse(networksSchema, inspected).flatMap(({ Options, IPAM }) =>
    IPAM.Config.filter(({ Subnet }) => !Subnet.includes(':')).map(({ Subnet, Gateway }) => ({
      isDefault: Options['com.docker.network.bridge.name'] === DEFAULT_BRIDGE,
      bridge: { address: Gateway || firstAddress(Subnet), subnet: Subnet },
    })),
  );
  // A bridge that an administrator made for Docker may have other machines on it, so only a user can choose one.
  const chosen = bridges.find(({ isDefault, bridge }) =>
    address === undefined ? isDefault : bridge.address === address,
  );
  if (chosen) return chosen.bridge;
  const missing = address === undefined ? DEFAULT_BRIDGE : `at ${JSON.stringify(address.slice(0, 200))}`;
  const addresses = bridges.map(({ bridge }) => bridge.address).join(', ') || 'there are none';
  throw new SettingError(`Docker has no bridge ${missing}. Give --docker-bridge the address of one (${addresses}).`);
}

/** Asks Docker for its bridge. Only on Linux can a bridge be on this machine, and not in a virtual one. */
export async function findBridge(address?: string): Promise<Bridge | undefined> {
  if (process.platform !== 'linux') return undefined;
  async function networks(...args: string[]): Promise<string> {
    const { stdout } = await promisify(execFile)('docker', ['network', ...args]).catch((cause) => {
      const problem = cause.code === 'ENOENT' ? 'there is no docker on the PATH.' : cause.stderr?.trim();
      throw new SettingError(`Cannot ask Docker for its networks: ${problem || messageOf(cause)}`);
    });
    return stdout;
  }
  const ids = (await networks('ls', '--quiet', '--filter', 'driver=bridge')).match(/\w+/g);
  return chooseBridge(ids ? await networks('inspect', ...ids) : '[]', address);
}

export interface Relay {
  readonly port: number;
  stop(): void;
}

/**
 * Passes the connections of a bridge's containers on to a server on loopback, and drops all others. Listening on the
 * bridge's address is not enough: Linux answers on it for any machine that sends its packets here.
 */
export async function startRelay({ address, subnet }: Bridge, port: number, target: string): Promise<Relay> {
  const { hostname, port: targetPort } = new URL(target);
  const [network = '', prefix] = subnet.split('/');
  const containers = new BlockList();
  containers.addSubnet(network, Number(prefix));
  const open = new Set<Socket>();
  const server = createServer((socket) => {
    if (!containers.check(socket.remoteAddress ?? '')) return void socket.destroy();
    open.add(socket);
    pipeline(socket, connect(Number(targetPort), hostname), socket, () => open.delete(socket.destroy()));
  });
  await once(server.listen(port, address), 'listening');
  return {
    port: (server.address() as AddressInfo).port,
    stop() {
      server.close();
      for (const socket of open) socket.destroy();
    },
  };
}

export interface ContainerRoute {
  /** The content of SAM's `--env-vars` file. */
  readonly samVariables: { readonly Parameters: Readonly<Record<string, string>> };
  stop(): void;
}

/** Gives containers a way to DynamoDB, on the same port. Without a bridge, only Docker Desktop's have one. */
export async function routeContainersTo(dynamodb: string, bridge?: Bridge): Promise<ContainerRoute> {
  const port = Number(new URL(dynamodb).port);
  const route = (host: string, stop = (): void => {}): ContainerRoute => ({
    samVariables: {
      Parameters: { [TABLE_VARIABLES.table]: LOCAL_TABLE, [TABLE_VARIABLES.endpoint]: `http://${host}:${port}` },
    },
    stop,
  });
  if (!bridge) return route(DESKTOP_HOST);
  try {
    return route(bridge.address, (await startRelay(bridge, port, dynamodb)).stop);
  } catch (cause) {
    // The bridge is in a virtual machine, as with Docker Desktop on Linux and WSL.
    if ((cause as NodeJS.ErrnoException).code === 'EADDRNOTAVAIL') return route(DESKTOP_HOST);
    throw new SettingError(`DynamoDB cannot listen on ${bridge.address}: ${messageOf(cause)}`, { cause });
  }
}
