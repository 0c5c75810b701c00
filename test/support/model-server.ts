import { modelActions } from '../../lib/local/servers/model-actions.ts';

/** Puts a group of the model, and its machines in EC2, behind a server from `startAutoScaling`. */
export function serveModel(server, model) {
  Object.assign(server.actions, modelActions(model, { page: server.page }));
}
