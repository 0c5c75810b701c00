// What lets a function in a container of `sam local invoke` reach the local DynamoDB.
import { once } from 'node:events';
import { BlockList, connect, createServer, isIPv4, type Socket } from 'node:net';
import { pipeline } from 'node:stream';
import { messageOf, SettingError } from '../core/errors.ts';
import { envName } from '../core/spelling.ts';
import { LOCAL_TABLE } from './environment.ts';

/** A container's name for this machine. */
export const DOCKER_HOST_NAME = 'host.docker.internal';

export const FIND_BRIDGE = "docker network inspect bridge --format '{{(index .IPAM.Config 0).Gateway}}'";

/** The content of SAM's `--env-vars` file. */
export function samVariables(dynamodb: string): { readonly Parameters: Readonly<Record<string, string>> } {
  const endpoint = `http://${DOCKER_HOST_NAME}:${new URL(dynamodb).port}`;
  return { Parameters: { [envName('table')]: LOCAL_TABLE, AWS_ENDPOINT_URL_DYNAMODB: endpoint } };
}

/** The table has no password, so it is never served on every address, or on a public one. */
export function readBridge(address: string): string {
  const reserved = new BlockList();
  reserved.addSubnet('10.0.0.0', 8);
  reserved.addSubnet('172.16.0.0', 12);
  reserved.addSubnet('192.168.0.0', 16);
  if (isIPv4(address) && reserved.check(address)) return address;
  const given = JSON.stringify(address.slice(0, 200));
  throw new SettingError(
    `--docker-bridge must be a private IPv4 address, but is ${given}. Find it with: ${FIND_BRIDGE}`,
  );
}

export interface Relay {
  readonly port: number;
  stop(): void;
}

/** Passes the connections to one address on to a server on loopback. */
export async function startRelay(host: string, port: number, target: string): Promise<Relay> {
  const { hostname, port: targetPort } = new URL(target);
  const open = new Set<Socket>();
  const server = createServer((socket) => {
    open.add(socket);
    pipeline(socket, connect(Number(targetPort), hostname), socket, () => open.delete(socket.destroy()));
  });
  await once(server.listen(port, host), 'listening').catch((cause: unknown) => {
    throw new SettingError(`DynamoDB cannot listen on ${host}: ${messageOf(cause)}. Is Docker running?`, { cause });
  });
  return {
    port: (server.address() as { port: number }).port,
    stop() {
      server.close();
      for (const socket of open) socket.destroy();
    },
  };
}
